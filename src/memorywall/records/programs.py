"""Opens a saved program or a profiler's trace, whichever the file is."""

from pathlib import Path

from memorywall._base.errors import InputError
from memorywall.records.foreign.trace.events import Events
from memorywall.records.foreign.trace.program import traced_program
from memorywall.records.json_file import read_json
from memorywall.records.program_file import TorchProgram, recording_in

MAX_FILE_BYTES = 2**30  # without compression


def load_program(path: str | Path, *, tf32: bool = False) -> TorchProgram:
    """Opens a file of `program.save` or of `torch.profiler`. With `tf32`, fp32 matmuls use tensor cores."""
    if (program := program_in(Path(path), tf32)) is None:
        raise InputError(
            f"{path} is neither a saved program nor a trace. Give a file of `memorywall.capture(...).save`, "
            "or of the profiler's `export_chrome_trace`."
        )
    return program


def program_in(path: Path, tf32: bool = False) -> TorchProgram | None:
    """Returns the saved program or the trace in a file, or None for JSON of another kind."""
    events = Events()
    document = read_json(path, MAX_FILE_BYTES, object_hook=events.take)
    if isinstance(document, dict) and "operators" in document:
        recording = recording_in(path, document)
        return TorchProgram.recorded(recording._replace(tf32=recording.tf32 or tf32))
    is_trace = (
        "traceEvents" in document
        if isinstance(document, dict)
        else isinstance(document, list) and None in document
    )
    return traced_program(path, events, tf32) if is_trace else None
