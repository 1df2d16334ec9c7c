"""The fused operations, from NumPy. Their own tests hold the bits; these hold that each array reaches its place."""

import sys

import numpy as np
import pytest

import devccl

SHAPE = (2, 3, 40)
INPUTS = np.random.default_rng(1).integers(-9, 9, (4, *SHAPE)).astype(np.float32)
RESIDUAL, WEIGHT = INPUTS[2], INPUTS[3, 0, 0]
SUMS = INPUTS[:3].sum(0)
NORM = SUMS / np.sqrt((SUMS**2).mean(-1, keepdims=True) + 0.5) * WEIGHT


def from_fp8(codes):
    exponent, mantissa = codes >> 3 & 15, codes & 7
    return np.where(codes & 128, -1, 1) * np.where(exponent, (8 + mantissa) * 2.0**exponent, mantissa * 2.0) / 1024


def test_norm(ranks):
    def body(comm):
        mine = INPUTS[comm.rank]
        comm.all_reduce_rms_norm(x := mine.copy(), residual := RESIDUAL.copy(), WEIGHT, eps=0.5)
        assert (residual == SUMS).all()
        np.testing.assert_allclose(x, NORM, rtol=1e-6)

        output, sums = np.zeros_like(x), np.zeros_like(x)
        comm.all_reduce_rms_norm(mine, RESIDUAL, WEIGHT, eps=0.5, output=output, residual_out=sums)
        assert (output == x).all()
        assert (sums == SUMS).all()

        codes, scales = np.zeros(SHAPE, np.uint8), np.zeros(SHAPE[:-1], np.float32)
        comm.all_reduce_rms_norm(mine, RESIDUAL, WEIGHT, eps=0.5, output=codes, residual_out=sums, row_scales=scales)
        np.testing.assert_allclose(scales, abs(NORM).max(-1) / 448, rtol=1e-6)
        np.testing.assert_allclose(from_fp8(codes) * scales[..., None], NORM, rtol=1 / 16)
        scale = np.full(1, 0.25, np.float32)
        comm.all_reduce_rms_norm(mine, RESIDUAL, WEIGHT, eps=0.5, output=codes, residual_out=sums, scale=scale)
        np.testing.assert_allclose(from_fp8(codes) / 4, NORM, rtol=1 / 16)

    ranks(2, body)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"weight": WEIGHT[:39]}, r"`weight` has shape \(39,\), but must have \(40,\)"),
        ({"weight": WEIGHT.astype(np.float16)}, "`weight` has dtype float16, but must have float32"),
        ({"residual": RESIDUAL[0]}, r"`residual` has shape \(3, 40\)"),
        ({"output": np.zeros(SHAPE, np.uint8)}, "needs `scale` or `row_scales`"),
        ({"scale": WEIGHT[:1]}, "need an `output` of fp8"),
        ({"output": INPUTS[1].copy(), "scale": WEIGHT[:1]}, "`output` has dtype float32, but must have float8_e4m3fn"),
        ({"eps": None}, "`eps` must be a number"),
        ({"output": np.zeros(SHAPE, np.uint8), "scale": WEIGHT}, r"`scale` has shape \(40,\)"),
        ({"output": np.zeros(SHAPE, np.uint8), "row_scales": WEIGHT}, r"must have \(2, 3\)"),
        ({"scale": WEIGHT, "row_scales": WEIGHT}, "exclude each other"),
        ({"input": np.zeros((), np.float32)}, "needs an axis"),
    ],
)
def test_norm_names_what_does_not_fit(alone, changes, words):
    with pytest.raises((TypeError, ValueError), match=words):
        alone.all_reduce_rms_norm(
            **{"input": INPUTS[0].copy(), "residual": RESIDUAL.copy(), "weight": WEIGHT} | changes
        )


@pytest.mark.parametrize("fp8", [False, True])
def test_moe(ranks, fp8):
    def body(comm):
        moe = comm.moe(experts=4, top_k=2, hidden=16, max_tokens=3, dtype=np.float32, fp8=fp8)
        tokens = np.arange(1, 49, dtype=np.float32).reshape(3, 16) + comm.rank
        ids, weights = np.array([[0, 3], [2, -1], [3, 1]], np.int32), np.full((3, 2), 0.5, np.float32)
        rows, counts = np.zeros(moe.rows_shape, np.uint8 if fp8 else np.float32), np.zeros(2, np.int32)
        scales = np.zeros(moe.scales_shape, np.float32) if fp8 else None

        moe.dispatch(tokens, ids, halves="send")
        moe.dispatch(rows=rows, counts=counts, scales=scales, halves="receive")
        assert counts.tolist() == [[2, 2], [2, 4]][comm.rank]
        factors = np.arange(2).reshape(2, 1, 1) + 2 * comm.rank + 1  # Expert e multiplies by e + 1.
        outputs = ((from_fp8(rows) * scales if fp8 else rows) * factors).astype(np.float32)
        moe.combine(outputs, weights, result := np.zeros_like(tokens))
        np.testing.assert_allclose(result, tokens * (ids + 1).sum(1, keepdims=True) / 2, rtol=fp8 / 16)

        with pytest.raises(TypeError, match="`expert_ids` has dtype int64, but must have int32"):
            moe.dispatch(tokens, ids.astype(np.int64), rows, counts, scales)
        with pytest.raises(ValueError, match=r"`outputs` has shape \(1, 6, 16\), but must have \(2, 6, 16\)"):
            moe.combine(outputs[:1], weights, result)
        moe.close()
        with pytest.raises(devccl.ClosedError, match="Moe"):
            moe.combine(outputs, weights, result)

    ranks(2, body)


def test_an_expert_out_of_range_raises_the_kernel_s_message(alone):
    moe = alone.moe(experts=2, top_k=1, hidden=16, max_tokens=1, dtype="float32")
    with pytest.raises(devccl.UsageError, match="found expert 7 in slot 0 of token 0"):
        moe.dispatch(np.ones((1, 16), np.float32), np.full((1, 1), 7, np.int32), halves="send")
    with pytest.raises(devccl.UsageError, match=r"stopped: .* found expert 7"):
        alone.symmetric(4, "int8")


@pytest.mark.usefixtures("on_cpu")
def test_example(run, source_dir, promised_output):
    output = run(sys.executable, source_dir / "examples/python/rms_norm.py", check=True)
    assert (output.stdout, output.stderr) == (promised_output("rms_norm.py"), "")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"experts": 4}, "experts is 2 on rank 0 and 4 on rank 1"),
        ({"top_k": 2}, "topK is 1"),
        ({"hidden": 32}, "hidden is 16"),
        ({"max_tokens": 2}, "maxTokens is 1"),
        ({"capacity": 5}, "capacity is 2"),
        ({"dtype": "bfloat16"}, "type is 6"),
        ({"fp8": True}, "fp8 is 0"),
    ],
)
def test_layers_that_differ_are_refused_by_field(ranks, change, words):
    usual = {"experts": 2, "top_k": 1, "hidden": 16, "max_tokens": 1, "dtype": "float16"}

    def body(comm):
        with pytest.raises(devccl.UsageError, match=words):
            comm.moe(**(usual | change if comm.rank == 1 else usual))
        comm.moe(**usual)

    ranks(2, body)


def test_the_norm_of_doubles_is_a_type_error(alone):
    with pytest.raises(TypeError, match="`input` has dtype float64"):
        alone.all_reduce_rms_norm(np.ones((1, 8)), np.ones((1, 8)), np.ones(8))
