"""A small GAN as a recipe: two networks, trained together from one forward pass.

    python examples/gan.py [DATA] [EPOCHS]
    torchrun --standalone --nproc-per-node 2 examples/gan.py

DATA holds 28 x 28 grey images. Samples are written to gan.png.
"""

import os
import sys

import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from sparring.training import Recipe, fit

LATENT, PIXELS = 32, 28 * 28


def gan():
    generator = nn.Sequential(
        *(nn.Linear(LATENT, 256), nn.BatchNorm1d(256), nn.ReLU()),
        *(nn.Linear(256, PIXELS), nn.Sigmoid(), nn.Unflatten(1, (1, 28, 28))),
    )
    critic = nn.Sequential(
        nn.Flatten(), nn.Linear(PIXELS, 256), nn.LeakyReLU(0.2), nn.Linear(256, 1)
    )

    def toward(scores, target):
        return F.binary_cross_entropy_with_logits(scores, torch.full_like(scores, target))

    def contest(step):
        fake, real = critic(2 * generator(step.noise(LATENT)) - 1), critic(2 * step.x - 1)
        return {"generator": toward(fake, 1), "critic": toward(fake, 0) + toward(real, 0.9)}

    networks = {"generator": generator, "critic": critic}
    optimisers = {
        name: torch.optim.Adam(network.parameters(), 1e-3, betas=(0.5, 0.999))
        for name, network in networks.items()
    }
    return Recipe(networks=networks, optimisers=optimisers, phases=[contest])


def main(data="fashion-mnist", epochs=30):
    recipe = gan()
    losses = fit(recipe, data, epochs=int(epochs), batch_size=64, distributed=True)
    if os.environ.get("RANK", "0") == "0":
        print(losses[-1])
        with torch.no_grad():
            samples = recipe.networks["generator"].eval()(torch.randn(64, LATENT))
        sheet = samples.view(8, 8, 28, 28).transpose(1, 2).reshape(224, 224)
        Image.fromarray((255 * sheet).byte().numpy()).save("gan.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
