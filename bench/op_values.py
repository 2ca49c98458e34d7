"""Writes tests/fixtures/ops.safetensors: PyTorch's outputs and gradients for the op table's rows.

A gradient check cannot show that a forward pass is right, so rows also have cases here. Cases
are written as in autograd/table/table.h. Results are f64.
"""

import ast
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/ops.safetensors"


def draw(*shape: int) -> Tensor:
    return torch.randn(shape).float().double()


class Case:
    """One line's tensors, as attributes, and everything that the C++ test is to be given."""

    def __init__(self, line: str) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.given: dict[str, Tensor] = {}
        for word in line.split():
            head, *marks = word.split(":")
            name, _, sizes = head.partition("=")
            if sizes.startswith("["):
                self.add(name, ast.literal_eval(sizes), *marks)

    def add(self, name: str, shape: list[int], *marks: str) -> Tensor:
        x = draw(*shape)
        if "positive" in marks:
            x = (x.abs() + 0.5).float().double()
        for mark in marks:
            if mark.startswith("below="):
                x = torch.randint(int(mark.removeprefix("below=")), shape)
        self.given[name] = x.float()
        self.inputs[name] = x.requires_grad_(x.is_floating_point() and "frozen" not in marks)
        return x

    def __getattr__(self, name: str) -> Tensor:
        return self.inputs[name]

    def layer(self, module: nn.Module) -> nn.Module:
        """Draws the module's weights and counts them among the inputs."""
        for name, weight in module.state_dict(keep_vars=True).items():
            if weight.is_floating_point():
                values = draw(*weight.shape) / 2
                weight.data = values.abs() if name.endswith("var") else values
                self.given[name] = weight.data.float()
                self.inputs[name] = weight
        return module


def channels_last(op: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return op(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def convolve(op: Callable[..., Tensor], c: Case, **window: int) -> Tensor:
    return channels_last(lambda x: op(x, c.filters.permute(0, 3, 1, 2), **window), c.x)


def quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """With two heads."""
    q, k, v = (x.unflatten(-1, (2, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)


def peak_windows(c: Case) -> Tensor:
    windows = F.unfold(c.x.permute(0, 3, 1, 2).flatten(0, 1)[:, None], 3, padding=1)
    best = windows[:, 4].argmax(1)
    return windows[torch.arange(len(best)), :, best].reshape(len(c.x), -1, 3, 3)


def batch_norm(c: Case, training: bool) -> Tensor:
    scale, shift = c.add("scale", [3]), c.add("shift", [3])
    mean, variance = c.add("mean", [3], "frozen"), c.add("variance", [3], "frozen", "positive")
    return F.batch_norm(c.x, mean, variance, scale, shift, training, 0.3, 0.01)


def named(**modules: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(modules))


def mlp() -> nn.Module:
    return named(c_fc=nn.Linear(4, 16), gelu=nn.GELU(), c_proj=nn.Linear(16, 4))


def attend_causally(layer: nn.Module, x: Tensor) -> Tensor:
    return layer(x, x, x, attn_mask=torch.ones(3, 3, dtype=torch.bool).triu(1))[0]


def multihead() -> nn.Module:
    return nn.MultiheadAttention(4, 2, batch_first=True)


def cross_attention(c: Case) -> Tensor:
    inputs = {f"{name}_proj": nn.Linear(4, 4) for name in "qkv"}
    m = c.layer(named(**inputs, proj=nn.Linear(4, 5)))
    q = m.q_proj(c.x).expand(2, -1, -1)
    return m.proj(attention(q, m.k_proj(c.memory), m.v_proj(c.memory)))


def transformer(c: Case) -> Tensor:
    block = named(ln_1=nn.LayerNorm(4), attn=multihead(), ln_2=nn.LayerNorm(4), mlp=mlp())
    c.layer(named(resblocks=nn.Sequential(block)))
    x = c.x + attend_causally(block.attn, block.ln_1(c.x))
    return x + block.mlp(block.ln_2(x))


def gaussian_kl(c: Case) -> Tensor:
    normal = torch.distributions.Normal
    return (
        torch.distributions.kl_divergence(normal(c.mean, (c.lv / 2).exp()), normal(0.0, 1.0))
        .sum(-1)
        .mean()
    )


def optimise(c: Case, rule: Callable[..., torch.optim.Optimizer], **options: float) -> Tensor:
    """As `optimise` in nn/table_rows.cpp, with decay=0.1 max_norm=3.5."""
    matrix, other = (c.start.clone().requires_grad_() for _ in range(2))
    groups = [{"params": [matrix], "weight_decay": 0.1}, {"params": [other], "weight_decay": 0}]
    optimiser = rule(groups, **options)
    for step, slope in enumerate(c.gradients):
        clipped = slope * min(1, 3.5 / torch.stack([slope, slope]).norm())
        matrix.grad, other.grad = clipped, -clipped
        for group, factor in zip(optimiser.param_groups, (1, 0.5), strict=True):
            group["lr"] = factor * 0.5 / (step + 1)
        optimiser.step()
    return torch.cat([matrix, other, matrix]).detach()


STEPS = "start=[2,3]:frozen gradients=[4,2,3]:frozen decay=0.1 max_norm=3.5"
LINEAR = "x=[2,3,4] weight=[5,4] bias=[5]"
CASES: dict[str, Callable[[Case], Tensor]] = {
    "reshape x=[2,3,2] to=(3,-1)": lambda c: c.x.reshape(3, -1),
    "permute x=[2,3,4] axes=(2,0,1)": lambda c: c.x.permute(2, 0, 1),
    "transpose x=[2,3,2]": lambda c: c.x.mT,
    "slice x=[2,5] axis=1 start=1 length=3": lambda c: c.x[:, 1:4],
    "select x=[2,3,2] axis=1 index=2": lambda c: c.x[:, 2],
    "expand x=[3,1] to=(2,3,2)": lambda c: c.x.expand(2, 3, 2),
    "cast x=[5]": lambda c: c.x * 1.1,
    "cast_to_integer x=[19]:frozen": lambda c: c.x.int(),
    "to_device x=[5]": lambda c: c.x * 2,
    "concat a=[2,2] b=[2,3] axis=1": lambda c: torch.cat([c.a, c.b, c.a], 1),
    "gather table=[4,3] rows=[2,3]:below=4": lambda c: c.table[c.rows],
    "recompute x=[5]": lambda c: F.silu(c.x),
    "arange count=5": lambda c: torch.arange(5.0),
    "negate x=[9]": lambda c: -c.x,
    "relu x=[9]": lambda c: c.x.relu(),
    "gelu x=[9]": lambda c: F.gelu(c.x),
    "quick_gelu x=[9]": lambda c: quick_gelu(c.x),
    "sigmoid x=[9]": lambda c: c.x.sigmoid(),
    "exp x=[9]": lambda c: c.x.exp(),
    "square x=[9]": lambda c: c.x.square(),
    "abs x=[9]": lambda c: c.x.abs(),
    "clamp x=[29]": lambda c: c.x.clamp(-0.5, 1.25),
    "same_input_twice x=[9]": lambda c: c.x * c.x + c.x,
    "log x=[9]:positive": lambda c: c.x.log(),
    "sqrt x=[9]:positive": lambda c: c.x.sqrt(),
    "rsqrt x=[9]:positive": lambda c: c.x.rsqrt(),
    "add a=[3,1] b=[4]": lambda c: c.a + c.b,
    "subtract a=[3,1] b=[4]": lambda c: c.a - c.b,
    "multiply a=[3,1] b=[4]": lambda c: c.a * c.b,
    "divide a=[3,1] b=[4]": lambda c: c.a / c.b,
    "maximum a=[3,1] b=[4]": lambda c: c.a.maximum(c.b),
    "minimum a=[3,1] b=[4]": lambda c: c.a.minimum(c.b),
    "squared_difference a=[3,1] b=[4]": lambda c: (c.a - c.b) ** 2,
    "less a=[3,1]:frozen b=[4]:frozen": lambda c: (c.a < c.b).double(),
    "equal a=[9]:below=2 b=[9]:below=2": lambda c: (c.a == c.b).double(),
    "sum x=[2,3]": lambda c: c.x.sum(),
    "sum x=[2,3,2] axis=1 keep": lambda c: c.x.sum(1, keepdim=True),
    "mean x=[2,3]": lambda c: c.x.mean(),
    "mean x=[2,3,2] axis=-2": lambda c: c.x.mean(-2),
    "argmax x=[2,5,3]:frozen axis=1 ties": lambda c: c.x.int().argmax(1),
    "find_peaks x=[2,3,4,2]:frozen ties": lambda c: c.x.int().flatten(1, 2).argmax(1),
    "peak_windows x=[2,3,4,2]:frozen radius=1": peak_windows,
    "matmul a=[2,3,4] b=[4,2]": lambda c: c.a @ c.b,
    "matmul a=[2,3,4] b=[2,4,2]": lambda c: c.a @ c.b,
    f"linear {LINEAR}": lambda c: F.linear(c.x, c.weight, c.bias),
    f"linear_epilogue {LINEAR} quick_gelu scale=[2]:frozen residual=[2,3,5]": lambda c: (
        quick_gelu(F.linear(c.x, c.weight, c.bias)) * c.scale[:, None, None] + c.residual
    ),
    "conv2d x=[2,5,4,2] filters=[3,3,2,2] stride=2 padding=1": lambda c: convolve(
        F.conv2d, c, stride=2, padding=1
    ),
    "conv_transpose2d x=[2,2,3,3] filters=[3,4,4,2] stride=2 padding=1": lambda c: convolve(
        F.conv_transpose2d, c, stride=2, padding=1
    ),
    "average_pool x=[2,2,4,3] size=2": lambda c: channels_last(nn.AvgPool2d(2), c.x),
    "max_pool x=[2,2,4,3] size=2": lambda c: channels_last(nn.MaxPool2d(2), c.x),
    "interpolate x=[2,3,5,2] height=7 width=3": lambda c: channels_last(
        nn.Upsample((7, 3), mode="bilinear"), c.x
    ),
    "softmax x=[2,5]": lambda c: c.x.softmax(-1),
    "log_softmax x=[2,5]": lambda c: c.x.log_softmax(-1),
    "unit x=[2,5]": lambda c: F.normalize(c.x, dim=-1),
    "layer_norm x=[3,5] scale=[5] shift=[5]": lambda c: F.layer_norm(c.x, [5], c.scale, c.shift),
    "batch_norm x=[5,3] residual=[5,3] relu momentum=0.3 epsilon=0.01": lambda c: (
        batch_norm(c, True) + c.residual
    ).relu(),
    "batch_norm x=[5,3] eval epsilon=0.01": lambda c: batch_norm(c, False),
    "attention q=[2,2,6] k=[2,3,6] v=[2,3,6] heads=2": lambda c: attention(c.q, c.k, c.v),
    "self_attention qkv=[2,3,12] heads=2 causal": lambda c: attention(
        c.qkv[..., :4], c.qkv[..., 4:8], c.qkv[..., 8:], causal=True
    ),
    "Linear x=[2,3] bias": lambda c: c.layer(nn.Linear(3, 9))(c.x),
    "Embedding x=[2,3]:below=7": lambda c: c.layer(nn.Embedding(7, 5))(c.x),
    "LayerNorm x=[2,5]": lambda c: c.layer(nn.LayerNorm(5))(c.x),
    "BatchNorm x=[2,2,2,3]": lambda c: channels_last(c.layer(nn.BatchNorm2d(3)), c.x),
    "Conv2d x=[2,3,4,2] kernel=3 stride=2 padding=1 bias": lambda c: channels_last(
        c.layer(nn.Conv2d(2, 5, 3, 2, 1)), c.x
    ),
    "ConvTranspose2d x=[1,2,2,2] kernel=4 stride=2 padding=1 bias": lambda c: channels_last(
        c.layer(nn.ConvTranspose2d(2, 5, 4, 2, 1)), c.x
    ),
    "Mlp x=[3,4] gelu": lambda c: c.layer(mlp())(c.x),
    "SelfAttention x=[2,3,4] causal": lambda c: attend_causally(c.layer(multihead()), c.x),
    "CrossAttention x=[1,2,4] memory=[2,3,4]": cross_attention,
    "Transformer x=[2,3,4] depth=1 gelu causal": transformer,
    "mse_loss prediction=[2,3] target=[2,3]": lambda c: F.mse_loss(c.prediction, c.target),
    "one_hot labels=[2,2]:below=7": lambda c: F.one_hot(c.labels, 7).double(),
    "cross_entropy logits=[3,5] labels=[3]:below=5": lambda c: F.cross_entropy(c.logits, c.labels),
    "gaussian_kl mean=[2,3] lv=[2,2,3]": gaussian_kl,
    f"adamw {STEPS}": lambda c: optimise(c, torch.optim.AdamW),
    f"sgd {STEPS}": lambda c: optimise(c, torch.optim.SGD, momentum=0.9),
}


def evaluate(line: str, op: Callable[[Case], Tensor]) -> dict[str, Tensor]:
    torch.manual_seed(0)
    case = Case(line)
    output = op(case)
    results = {"output": output.detach()}
    if output.requires_grad:
        case.given["dy"] = draw(*output.shape).float()
        output.backward(case.given["dy"].double())
    for name, x in case.inputs.items():
        if x.requires_grad:
            is_filter = isinstance(x, nn.Parameter) and x.dim() == 4
            results[f"gradient of {name}"] = x.grad.permute(0, 2, 3, 1) if is_filter else x.grad
        elif f" {name}=" not in line:  # running statistics
            results[f"new {name}"] = x
    return {f"in/{name}": x for name, x in case.given.items()} | {
        f"out/{name}": x for name, x in results.items()
    }


def main() -> None:
    torch.set_default_dtype(torch.float64)
    tensors = {
        f"{number}/{name}": x.clone(memory_format=torch.contiguous_format)
        for number, (line, op) in enumerate(CASES.items())
        for name, x in evaluate(line, op).items()
    }
    save_file(tensors, FIXTURE, {str(number): line for number, line in enumerate(CASES)})


if __name__ == "__main__":
    main()
