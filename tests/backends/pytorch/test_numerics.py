"""Range, exactness and distributions, which a tolerance on ordinary inputs does not show."""

import math

import numpy as np
import pytest

import mir

from .support import assert_agrees, assert_survives_conversion, feeds_for

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
torch = pytest.importorskip("torch")

from .cases import Function

F = torch.nn.functional


def exported(function, x, is_decomposed=False):
    program = torch.export.export(Function(function), (x,))
    return mir.load(program.run_decompositions() if is_decomposed else program)


def run(graph, x):
    return list(mir.run(graph, feeds_for(graph, [x])).values())


def assert_each_element_agrees(function, x, tolerance):
    for index, (ours, theirs) in enumerate(zip(run(exported(function, x), x), function(x), strict=True)):
        np.testing.assert_allclose(
            ours, theirs.numpy(), rtol=tolerance, err_msg=f"result {index}", strict=True
        )


def test_a_float16_op_whose_result_fits_does_not_overflow_inside():
    def large(x):
        return [
            torch.baddbmm(x[None, :, :2], x[None], x.T[None], beta=0, alpha=1 / 64),
            torch.addmm(-x[0, :2] * 500, x, x.T * 0.7),
            *(x.norm(p=3, dim=1), torch.hypot(x * 8, x)),
            *(torch.addcmul(x, x * 9, x * 9, value=0.01), torch.addcdiv(x, x * 9, 0.01 / x, value=0.001)),
            *(torch.lerp(x * 1000, x * -1000, 0.25), x.round(decimals=4), F.softplus(x, 2000)),
            F.mish(x * 1000),
        ]

    assert_each_element_agrees(large, torch.full((2, 64), 40.0).half(), 2e-3)


def test_norms_keep_float32_weights_and_statistics_beside_float16():
    def norms(x):
        wide = torch.full((2,), 1e5)
        return [F.batch_norm(x, wide / 1e3, wide), F.layer_norm(x, (2,), wide, -wide * 0.7)[:, 1]]

    assert_each_element_agrees(norms, torch.tensor([[-300.0, 500.0]]).half(), 2e-3)


def test_tails_and_extremes_keep_their_digits():
    def tails(x):
        z = torch.complex(x * 1e30, x * 2e30)
        return [
            *(
                x.erfc(),
                torch.hypot(x * 1e30, x * 3e30),
                torch.hypot(x * 1e-30, x * 3e-30),
                z.abs(),
                (z / z).real,
            ),
            *(torch.lerp(x * 1e9, x, 1.0), torch.lerp(x * 1e9, x, x / x), (1 - x * 1e-7).erfinv()),
            torch.linalg.norm(x[:0, None].expand(0, 5), math.inf),
        ]

    assert_each_element_agrees(tails, torch.linspace(1, 9, 17), 2e-6)


def test_logarithms_of_powers_are_whole_in_every_engine(tmp_path):
    def logarithms(x):
        return [each for y in (x[0].log2(), x[1].log10()) for each in (y.floor(), y.ceil())]

    x = (torch.tensor([[2.0], [10.0]]).double() ** torch.arange(-30, 31)).float()
    graph = exported(logarithms, x)
    assert_agrees(graph, [x], logarithms(x))
    assert_survives_conversion(graph, [x], [y.numpy() for y in logarithms(x)], tmp_path)


def test_a_fractional_range_has_pytorchs_length_before_it_runs():
    def ranges(x):
        return [
            torch.arange(*each) + x for each in ((0, 2.1, 0.7), (1, 1.3, 0.1), (0, 0.6, 0.2), (1, -0.2, -0.3))
        ]

    x = torch.ones(())
    graph = exported(ranges, x)
    assert [value.shape for value in graph.outputs] == [y.shape for y in ranges(x)]
    assert_agrees(graph, [x], ranges(x))


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_fourier_layer_writes_into_a_spectrum(is_decomposed):
    weights = torch.randn(3, 2, 2, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0))

    def layer(x):
        spectrum, kept = torch.fft.rfft(x), torch.zeros(2, 2, 5, dtype=torch.cfloat)
        kept[..., :2] = torch.einsum("bix,iox->box", spectrum[..., :2], weights)
        kept[0, 1] += 1j
        spectrum[..., 3:] = 0
        spectrum.transpose(0, 1)[1] *= 2
        spectrum.imag[0].zero_()
        torch.view_as_real(spectrum)[1, 2, :, 0] += 3
        spectrum[spectrum.real > 1] = 1 - 2j
        return [torch.fft.irfft(kept), torch.fft.irfft(spectrum), torch.fft.fftshift(spectrum).sum(0).abs()]

    x = torch.arange(48.0).view(2, 3, 8).square().sin()
    assert_agrees(exported(layer, x, is_decomposed), [x], layer(x))


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_inverses_windows_and_bags_also_export(is_decomposed, tmp_path):
    def functions(x):
        ids = torch.tensor([0, 2, 1, 1, 2])
        return [
            *(torch.linalg.inv(x), torch.linalg.solve(x, x[0]), torch.linalg.solve(x, x.T[:2], left=False)),
            *(
                x.lgamma(),
                x.tanh().erfinv(),
                x.erfc(),
                x.quantile(0.3, 1),
                x.kron(x[:2]),
                torch.block_diag(x, x[0]),
            ),
            *(torch.kaiser_window(7, True, 9.0) * x[0, 0], torch.fft.fftfreq(5, 0.1) * x[0, 0]),
            F.embedding_bag(ids[None], x, padding_idx=-1),
            *(F.embedding_bag(ids, x, torch.tensor([0, 2, 2]), mode=mode) for mode in ("sum", "mean", "max")),
        ]

    x = torch.tensor([[0.1, 2.0, -0.5], [1.5, 0.3, 0.7], [-1.2, 0.4, 2.5]])
    graph = exported(functions, x, is_decomposed)
    assert_agrees(graph, [x], functions(x))
    assert_survives_conversion(graph, [x], [y.numpy() for y in functions(x)], tmp_path)
    with pytest.raises(mir.MirError, match="singular"):
        run(graph, torch.ones(3, 3))


def test_random_ops_follow_pytorchs_distributions():
    def draws(x):
        weights = torch.tensor([0.0, 1, 2, 5])
        return [
            *(
                x.clone().normal_(2, 3),
                x.clone().uniform_(-1, 4),
                x.clone().exponential_(2),
                torch.normal(x, 0.5),
            ),
            *(
                x.clone().log_normal_(0, 0.5),
                x.clone().cauchy_(1, 2),
                (x / 4).bernoulli(),
                x.clone().bernoulli_(),
            ),
            *(torch.randint(-2, 3, x.shape), torch.randint_like(x, 4), weights.multinomial(len(x), True)),
            *weights.expand(len(x), 4).multinomial(2).unbind(1),
        ]

    torch.manual_seed(0)
    x = torch.ones(20_000)
    for index, (ours, theirs) in enumerate(zip(run(exported(draws, x), x), draws(x), strict=True)):
        assert ours.dtype == theirs.numpy().dtype
        marks = np.concatenate([ours, theirs])
        shares = [np.searchsorted(np.sort(each), marks, "right") / len(x) for each in (ours, theirs)]
        # The Kolmogorov-Smirnov distance, which chance takes past 0.04 less than once in 1e13 runs.
        assert np.abs(shares[0] - shares[1]).max() < 0.04, f"result {index}"


def test_grouped_products_with_an_idle_expert():
    """Small whole numbers, which bfloat16 sums exactly."""
    weights, x = torch.randint(-3, 4, (3, 8, 16)).bfloat16(), torch.randint(-3, 4, (7, 8)).float()
    stops = torch.tensor([2, 2, 7], dtype=torch.int32)
    assert_each_element_agrees(lambda x: [F.grouped_mm(x.bfloat16(), weights, offs=stops).float()], x, 0)


def test_an_integer_range_from_a_free_size_by_a_float_step():
    def positions(x):
        return [torch.arange(x.shape[0], -2, -1.0, dtype=torch.int64)]

    shapes = torch.export.ShapesCollection()
    shapes[traced := torch.zeros(3)] = {0: torch.export.Dim.AUTO}
    graph = mir.load(torch.export.export(Function(positions), (traced,), dynamic_shapes=shapes))
    assert_agrees(graph, [torch.zeros(5)], positions(torch.zeros(5)))
