"""LF-MMI for a network of your own: python examples/own_network.py CORPUS LEXICON CLIP [EPOCHS]"""

import sys

import torch
from torch import nn

import senone

corpus, lexicon, clip, *epochs = sys.argv[1:]
data = senone.ChainData(corpus, "chain_work", lexicon=lexicon, minibatch_size=16)
chain_loss, context = senone.ChainLoss(data.denominator), (11, 11)  # the frames that an output needs on each side

layers = [nn.Conv1d(40, 256, 5, stride=3), nn.ReLU(), nn.BatchNorm1d(256)]
for _ in range(3):
    layers += [nn.Conv1d(256, 256, 3), nn.ReLU(), nn.BatchNorm1d(256)]
network = nn.Sequential(*layers, nn.Conv1d(256, data.num_pdfs, 1))
optimiser = torch.optim.AdamW(network.parameters(), lr=1e-3)

for epoch in range(int(*epochs or [10])):
    for features, numerators in data.batches(epoch, context):
        result = chain_loss(network(features.permute(1, 2, 0)).permute(2, 0, 1), numerators)
        optimiser.zero_grad()
        (result.loss / result.num_frames).backward()
        optimiser.step()
    print(f"epoch {epoch}: {result.objective / result.num_frames:.3f} a frame")

network.eval()
print(data.transcribe(network(data.features(clip, context).permute(1, 2, 0)).permute(2, 0, 1)))
