"""The ways to find a passage: the search, the sidebar, a phone's drawers, and links to folds."""

import re

import pytest


@pytest.mark.parametrize(
    ("query", "among_the_first"),
    [
        ("KV cache", "glossary.html#term-KV-cache"),
        ("download dataset", "manual/dataset.html"),
        ("rooflines", "chapters/gemm_memory_wall.html"),
        ("what is L2?", "glossary.html"),
        ("FRUGAL", "scorecard.html#frugal"),
    ],
)
def test_search_works_from_the_file_and_quotes_prose(visit, book, query, among_the_first):
    page, faults = visit(book / "search.html")
    page.goto(f"{page.url}?q={query}")
    page.wait_for_selector("#search-results li")
    links = page.eval_on_selector_all("#search-results li a", "all => all.map(it => it.href)")
    assert any(among_the_first in link for link in links[:5]), links
    excerpts = page.locator("#search-results .context").all_inner_texts()
    assert all(len(text.split()) > 4 for text in excerpts[:3])
    assert not re.findall(r"\\\w+|\{glue|\bimport memorywall|Notebook\s*PDF", " ".join(excerpts))
    assert faults == []


@pytest.mark.parametrize("query", ["zzzz", "<b id=mine>(zzzz", "((("])
def test_a_search_that_finds_nothing_says_so(visit, book, query):
    page, faults = visit(book / "search.html")
    page.goto(f"{page.url}?q={query}")
    assert page.inner_text(".search-summary").startswith("No section")
    assert (faults, page.locator("#mine").count()) == ([], 0)


def test_the_sidebar_is_short_and_numbers_the_chapters_through_its_parts(visit, book):
    page, _ = visit(book / "index.html")
    titles = page.locator(".bd-docs-nav a:visible").all_inner_texts()
    numbers = [int(found[1]) for title in titles if (found := re.match(r"(\d+)\. ", title))]
    assert numbers == list(range(1, len(list(book.glob("chapters/*.html"))) + 1))
    assert len(titles) <= len(numbers) + 11


def test_a_link_opens_its_fold_every_time(visit, book, tmp_path):
    fold = '<section id="part"><details class="folded"><summary>Part</summary>Text</details></section>'
    script = f'<script src="{(book / "_static/folds.js").as_uri()}"></script>'
    (tmp_path / "page.html").write_text(f'{script}<a href="#part">Link</a>{fold}')
    page, _ = visit(tmp_path / "page.html")
    for _ in range(2):
        page.click("a")
        page.wait_for_selector("details[open]", timeout=5000)
        page.click("summary")


def test_on_a_phone_the_contents_drawer_closes_on_the_section_that_was_tapped(visit, book):
    page, faults = visit(book / "scorecard.html", phone_width=390)
    for _ in range(2):
        page.locator(".secondary-toggle:visible").click()
        page.locator("dialog[open] a", has_text="FRUGAL").click()
        page.wait_for_selector("dialog[open]", state="detached")
        page.wait_for_function(
            "Math.abs(document.querySelector(':target').getBoundingClientRect().top) < 150"
        )
    assert faults == []
