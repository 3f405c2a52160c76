"""Train a small student on few labels, with and without a CKA loss, and see how close it gets to its teacher."""

import digits
import matplotlib.pyplot as plt
import torch
from torch.nn.functional import cross_entropy

import layersim as ls
from layersim.torch import cka

STEPS, LABELLED, BATCH = 150, 100, 128

picture = digits.picture_path(__doc__, "distillation.png")
images, labels = torch.from_numpy(digits.IMAGES), torch.from_numpy(digits.LABELS)
teacher = torch.from_numpy(digits.activations(digits.train(seed=0))["layer6"])
labelled, held_out = digits.TRAINING[:LABELLED], digits.HELD_OUT
torch.set_num_threads(1)  # products this small only lose by threads


def new_student() -> tuple[torch.nn.Module, torch.nn.Module, torch.optim.Optimizer, torch.Tensor]:
    """A body, a head, their optimiser and the batches of unlabelled images: the same each time."""
    torch.manual_seed(0)
    body, head = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU()), torch.nn.Linear(32, 10)
    batches = torch.from_numpy(digits.TRAINING)[torch.rand(STEPS, len(digits.TRAINING)).argsort()[:, :BATCH]]
    return body, head, torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.01), batches


def train(weight: float) -> tuple[list[float], float]:
    """The student's CKA with the teacher before each step, and its final accuracy, both on held-out images."""
    (body, head, optimiser, batches), scores = new_student(), []
    for batch in batches:
        scores.append(ls.cka(body(images[held_out]).detach(), teacher[held_out], debiased=True))
        loss = cross_entropy(head(body(images[labelled])), labels[labelled])
        loss += weight * (1 - cka(body(images[batch]), teacher[batch], debiased=True))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return scores, (head(body(images[held_out])).argmax(1) == labels[held_out]).float().mean().item()


figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
print(f"{'loss':16}  CKA  accuracy")
for name, weight in ("labels and CKA", 3.0), ("labels alone", 0.0):
    scores, accuracy = train(weight)
    print(f"{name:15} {scores[-1]:.3f} {accuracy:.3f}")
    ax.plot(scores, label=f"{name}: {accuracy:.0%} of digits right")
ax.set(title=f"A student with {LABELLED} labels, against its teacher's last layer", ylim=(None, 1))
ax.set(xlabel="training step", ylabel="debiased CKA on held-out images")
ax.legend(title="loss", loc="lower right")
figure.savefig(picture, dpi=110)
print(f"Picture: {picture}")
