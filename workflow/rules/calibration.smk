# Opt-in rules. `refit`, `fit_public` and `score_public` rewrite committed files of the package, and so declare no
# output: no other rule can then ask for them, and Snakemake deletes nothing if they fail.


rule refit:
    params:
        python=sys.executable,
        # Cards of one architecture share a fit, which is named after the first.
        folders=["data/measurements/h100-sxm", "data/measurements/h200-sxm"],
    resources:
        mem_mb=8000,
        runtime=60,
    log:
        f"{RESULTS}/logs/refit.log",
    conda:
        "../envs/jobs.yaml"
    message:
        "Rewriting the fits from {params.folders}"
    shell:
        "{params.python:q} -m memorywall.calibrate.refit {params.folders:q} 2>&1 | tee {log:q}"
        " && {params.python:q} -m memorywall.calibrate.offload {params.folders[0]:q} 2>&1 | tee -a {log:q}"


rule download_public:
    localrule: True
    input:
        "workflow/envs/public-tables.txt",
    output:
        f"{RESULTS}/public/aiconfigurator_core-0.12.0-cp311-abi3-manylinux_2_28_x86_64.whl",
    params:
        python=public_python,
        folder=subpath(output[0], parent=True),
    log:
        f"{RESULTS}/logs/download-public.log",
    conda:
        "../envs/jobs.yaml"
    message:
        "Downloading NVIDIA's public tables (80 MB)"
    shell:
        "{params.python:q} -m pip download --require-hashes --no-deps --only-binary :all: --python-version 3.11"
        " --platform manylinux_2_28_x86_64 --requirement {input:q} --dest {params.folder:q} 2>&1 | tee {log:q}"


rule fit_public:
    input:
        rules.download_public.output,
    params:
        python=public_python,
    resources:
        mem_mb=8000,
        runtime=60,
    log:
        f"{RESULTS}/logs/fit-public.log",
    conda:
        "../envs/jobs.yaml"
    message:
        "Rewriting the fits to NVIDIA's public tables"
    shell:
        "{params.python:q} -m memorywall.calibrate.public_fit {input:q} 2>&1 | tee {log:q}"


rule score_public:
    input:
        rules.download_public.output,
    params:
        python=public_python,
    resources:
        mem_mb=8000,
        runtime=60,
    log:
        f"{RESULTS}/logs/score-public.log",
    conda:
        "../envs/jobs.yaml"
    message:
        "Rewriting the scores on NVIDIA's public tables"
    shell:
        "{params.python:q} -m memorywall.calibrate.validation.public {input:q} 2>&1 | tee {log:q}"
