import pytest

from mir.backends.cpu.standalone.preprocess import Preprocessor


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#define N 4|#if N == 8|a|#elif N > 2|b|#else|c|#endif", "#define N 4|b"),
        (
            "#if defined(__AVX2__)|a|#elif defined(__GNUC__)|b|#else|c|#endif",
            "#if defined(__GNUC__)|b|#else|c|#endif",
        ),
        ("#ifdef __GNUC__|a|#elif 1|b|#else|c|#endif", "#ifdef __GNUC__|a|#else|b|#endif"),
        ("#if 0|#ifdef __GNUC__|a|#else|b|#endif|#endif|c", "c"),
        ("#if 0 && defined(__GNUC__)|a|#endif|#ifndef OURS|b|#endif", "b"),
        (
            "#ifdef __GNUC__|#define M|#endif|#ifdef M|a|#endif",
            "#ifdef __GNUC__|#define M|#endif|#ifdef M|a|#endif",
        ),
    ],
)
def test_only_what_the_compiler_must_decide_is_left(text, expected):
    lines = Preprocessor({"__AVX2__": False}).lines(text.replace("|", "\n") + "\n")
    assert "|".join(line.strip() for line in lines) == expected
