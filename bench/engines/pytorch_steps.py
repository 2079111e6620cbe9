"""The steps of keras_steps.py in PyTorch, in a bare loop with no metric."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from engines import Pass, Task
from engines.pytorch import chain, channels_first, count_parameters
from recipes import CRITIC_STEPS, LABEL_SHARE, PENALTY_WEIGHT, TEMPERATURE

Step = Callable[[Tensor, Tensor], None]
#: `torch.compile`, or nothing.
Decorator = Callable[[Callable], Callable]


def _descent(net: nn.Module, *settings: object) -> Callable[[Tensor], None]:
    """One step of Adam on this net alone. No other gets gradients for its weights."""
    weights = list(net.parameters())
    optimizer = torch.optim.Adam(weights, *settings, fused=True)

    def descend(loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward(inputs=weights)
        optimizer.step()

    return descend


def _adversaries(discriminator: nn.Module, generator: nn.Sequential, compiled: Decorator) -> tuple:
    """A function that draws images, and the descent of each net."""
    draw = compiled(lambda rows: generator(torch.randn(rows, generator[0].in_features)))
    return draw, *(_descent(each, 2e-4, (0.5, 0.999)) for each in (discriminator, generator))


def _dcgan(discriminator: nn.Module, generator: nn.Sequential, compiled: Decorator) -> Step:
    draw, descend_d, descend_g = _adversaries(discriminator, generator, compiled)

    @compiled
    def loss(images: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(discriminator(images), labels)

    def step(real: Tensor, _: Tensor) -> None:
        rows = len(real)
        with torch.no_grad():
            images = torch.cat((draw(rows), real))
        labels = torch.cat((torch.ones(rows, 1), torch.zeros(rows, 1)))
        descend_d(loss(images, labels + 0.05 * torch.rand_like(labels)))
        descend_g(loss(draw(rows), torch.zeros(rows, 1)))

    return step


def _wgan(critic: nn.Module, generator: nn.Sequential, compiled: Decorator) -> Step:
    draw, descend_d, descend_g = _adversaries(critic, generator, compiled)
    mean_score = compiled(lambda images: critic(images).mean())

    # Compiled code cannot be differentiated twice.
    def penalty(real: Tensor, fake: Tensor) -> Tensor:
        mixed = torch.lerp(real, fake, torch.rand(len(real), 1, 1, 1)).requires_grad_()
        (slopes,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        return (slopes.flatten(1).norm(dim=1) - 1).square().mean()

    def step(real: Tensor, _: Tensor) -> None:
        for _ in range(CRITIC_STEPS):
            with torch.no_grad():
                fake = draw(len(real))
            descend_d(mean_score(fake) - mean_score(real) + PENALTY_WEIGHT * penalty(real, fake))
        descend_g(-mean_score(draw(len(real))))

    return step


def _vae(encoder: nn.Module, decoder: nn.Module, compiled: Decorator) -> Step:
    descend = _descent(nn.ModuleList([encoder, decoder]))

    @compiled
    def loss(x: Tensor) -> Tensor:
        mean, log_variance = encoder(x).chunk(2, 1)
        logits = decoder(mean + (0.5 * log_variance).exp() * torch.randn_like(mean))
        misfit = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        spread = mean.square() + log_variance.exp() - log_variance - 1
        return (misfit + 0.5 * spread.sum()) / len(x)

    return lambda x, _: descend(loss(x))


def _distiller(teacher: nn.Module, student: nn.Module, compiled: Decorator) -> Step:
    teacher.eval().requires_grad_(False)
    descend = _descent(student)

    @compiled
    def loss(x: Tensor, y: Tensor) -> Tensor:
        lesson, logits = (teacher(x) / TEMPERATURE).softmax(1), student(x)
        hard = functional.cross_entropy(logits, y)
        guess = (logits / TEMPERATURE).log_softmax(1)
        soft = functional.kl_div(guess, lesson, reduction="batchmean")
        return LABEL_SHARE * hard + (1 - LABEL_SHARE) * TEMPERATURE**2 * soft

    return lambda x, y: descend(loss(x, y))


_STEPS = {"dcgan": _dcgan, "wgan-gp": _wgan, "vae": _vae, "distiller": _distiller}


def prepare(task: Task) -> Pass:
    torch.set_flush_denormal(True)
    x, y = torch.from_numpy(task.x), torch.from_numpy(task.y).long()
    nets = nn.ModuleList(chain(layers, shape) for shape, layers in task.net.parts)
    nets.to(memory_format=torch.channels_last)
    is_eager = task.engine == "torch"
    if not is_eager:
        torch.compiler.reset()
    step = _STEPS[task.net.name](
        *nets, lambda function: function if is_eager else torch.compile(function, dynamic=False)
    )

    def epoch() -> None:
        for rows in torch.randperm(len(x)).split(task.net.batch):
            step(channels_first(x.index_select(0, rows)), y[rows])

    return Pass(epoch, count_parameters(nets))
