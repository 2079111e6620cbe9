"""Steps that users write, on the GPU and on the CPU."""

import functools

import pytest

import cnnkit
from custom_models import dcgan, distiller, vae, wgan
from gpu.comparing import assert_same_on_both


@pytest.mark.parametrize(
    "make",
    [dcgan, pytest.param(functools.partial(dcgan, draws=True), id="draws"), wgan, vae, distiller],
)
def test_a_custom_step_trains_as_on_the_cpu(make):
    def work():
        model, data = make(cnnkit, cnnkit.GradientTape)
        history = model.fit(*data, batch_size=4, epochs=3, verbose=0).history
        return [*history.values(), *model.get_weights()]

    assert_same_on_both(work, 2e-4)
