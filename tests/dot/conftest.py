import pytest

import mir

from .browsers import chromium_tab, firefox_tab


@pytest.fixture(scope="package", params=[chromium_tab, firefox_tab], ids=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def show(browser, tmp_path):
    """Opens a graph, or anything with `save_picture`, in the viewer. The page must report no problem."""

    def show(subject, size=(1280, 720), scheme="light", **options):
        path = tmp_path / "model.html"
        if isinstance(subject, mir.Graph):
            mir.save(subject, path, **options)
        else:
            subject.save_picture(path)
        browser.resize(*size)
        browser.set_scheme(scheme)
        browser.open(path.as_uri())
        return browser

    browser.problems.clear()
    yield show
    assert not browser.problems
