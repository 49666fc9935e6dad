"""Programs whose model is large enough to be sent during the backward pass, between hosts."""

import copy

import isotrain
import torch
from isotrain import _job
from isotrain.torch import DistributedOptimizer
from torch import nn
from torch.nn.functional import cross_entropy


class Network(nn.Module):
    """Its layers are declared out of order. One is used twice, one in some micro-batches, and one never."""

    def __init__(self):
        super().__init__()
        self.last, self.never, self.first = nn.Linear(300, 3), nn.Linear(2, 2), nn.Linear(8, 300)
        self.twice, self.norm, self.sometimes = nn.Linear(300, 300), nn.BatchNorm1d(300), nn.Linear(300, 300)

    def forward(self, x):
        y = self.first(x).tanh()
        y = self.sometimes(y).tanh() if x[0, 0] > -1 else y
        return self.last(self.norm(self.twice(self.twice(y).tanh())))


def plain(model, loss, step):
    loss.backward()


def two_passes(model, loss, step):
    (loss * 0.3).backward(retain_graph=True)
    loss.backward()


def negating(model, loss, step):
    loss.backward()
    model.twice.weight.grad.data.neg_()


def negating_later(model, loss, step):
    (negating if step == 3 else plain)(model, loss, step)


def fit(backward, **options):
    """Returns the weights, how many floats were put during backward passes, and any error."""
    torch.manual_seed(1)
    model = Network()
    optimizer = DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1, 0.9), model, **options)
    early, passing, call, failure = [], False, _job.Member.call, None

    def watch(member, verb, *arguments):
        if passing and verb == "put_part":
            early.append(arguments[2].shape[0])
        call(member, verb, *arguments)

    _job.Member.call = watch
    try:
        for step, samples in enumerate([20, 24, 6, 24, 31, 24]):
            batch = torch.randn(samples, 8), torch.randint(3, (samples,))
            before = copy.deepcopy(model.state_dict())
            optimizer.zero_grad()
            for x, y in optimizer.micro_batches(*batch, size=4):
                passing = True
                backward(model, cross_entropy(model(x), y), step)
                passing = False
            optimizer.step()
    except isotrain.Error as error:
        failure = str(error)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    finally:
        _job.Member.call = call
    optimizer.settle()
    return {"weights": model.state_dict(), "early": sum(early), "failure": failure}


def run_all():
    found = {f"overlap {each.__name__}": fit(each) for each in (negating_later, plain, two_passes, negating)}
    served = fit(plain, strategy="reduction_server") if isotrain.world_size() > 1 else found["overlap plain"]
    return found | {"overlap served": served}
