"""A plain PyTorch program that trains a Transformer. The lines marked `isotrain` make it distributed.

    pip install sacrebleu
    isotrain run -n 2 -- python examples/torch_translate.py multi30k

DATA has Multi30k's raw text, a sentence a line: train.de, train.en, test_2016_flickr.de and
test_2016_flickr.en. The weights are the same on any number of processes.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import isotrain.torch  # isotrain 1 of 3
import sacrebleu
import torch
from torch import nn
from torch.utils.data import DataLoader

PAD, START, END, UNKNOWN = range(4)
LONGEST = 64  # words of a sentence, its start and end included


def split(sentence: str) -> list[str]:
    return re.findall(r"\w+(?:[-']\w+)*|\S", sentence.lower())


class Vocabulary:
    """The words that occur twice or more."""

    def __init__(self, sentences: list[str]) -> None:
        counts = Counter(word for sentence in sentences for word in split(sentence))
        self.words = ["<pad>", "<s>", "</s>", "unknown_word", *(word for word in counts if counts[word] > 1)]
        self.numbers = {word: number for number, word in enumerate(self.words)}

    def encode(self, sentences: list[str]) -> torch.Tensor:
        """[sentences, the longest one's words]"""
        rows = [
            [self.numbers.get(word, UNKNOWN) for word in split(each)[: LONGEST - 2]] for each in sentences
        ]
        return nn.utils.rnn.pad_sequence([torch.tensor([START, *row, END]) for row in rows], batch_first=True)

    def decode(self, row: list[int]) -> str:
        return " ".join(self.words[number] for number in row[1 : [*row, END].index(END)])


class Translator(nn.Module):  # type: ignore[misc]
    def __init__(self, source_words: int, target_words: int, width: int) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(source_words, width), nn.Embedding(target_words, width)
        self.positions = nn.Parameter(torch.empty(LONGEST, width))
        for table in self.source.weight, self.target.weight, self.positions:
            nn.init.normal_(table, std=width**-0.5)
        layer = {"nhead": 4, "dim_feedforward": 4 * width, "batch_first": True, "norm_first": True}
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(width, **layer), 2, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.decoder = nn.TransformerDecoder(
            nn.TransformerDecoderLayer(width, **layer), 2, nn.LayerNorm(width)
        )
        self.output = nn.Linear(width, target_words)
        self.output.weight = self.target.weight

    def embed(self, table: nn.Embedding, words: torch.Tensor) -> torch.Tensor:
        return (table(words) + self.positions[: words.shape[1]]) * table.embedding_dim**0.5

    def encode(self, source: torch.Tensor) -> torch.Tensor:
        return self.encoder(self.embed(self.source, source), src_key_padding_mask=source == PAD)

    def decode(self, source: torch.Tensor, memory: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        ahead = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return self.decoder(
            self.embed(self.target, target), memory, ahead, memory_key_padding_mask=source == PAD
        )

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The loss of a sentence, on average. A mean over words would depend on how a batch is cut."""
        wanted = target[:, 1:] != PAD
        logits = self.output(self.decode(source, self.encode(source), target[:, :-1])[wanted])
        loss = nn.functional.cross_entropy(
            logits, target[:, 1:][wanted], reduction="sum", label_smoothing=0.1
        )
        return loss / len(source)

    def translate(self, source: torch.Tensor) -> torch.Tensor:
        """Takes the likeliest word each time."""
        memory, target = self.encode(source), torch.full((len(source), 1), START)
        while target.shape[1] < LONGEST and not (target == END).any(1).all():
            following = self.output(self.decode(source, memory, target)[:, -1]).argmax(1, keepdim=True)
            target = torch.cat([target, following], 1)
        return target


def read_pairs(folder: Path, name: str, languages: list[str]) -> list[list[str]]:
    try:
        sides = [(folder / f"{name}.{each}").read_text("utf-8-sig").strip().split("\n") for each in languages]
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {name} in {folder}: {error}") from None
    if len(sides[0]) != len(sides[1]):
        raise SystemExit(f"the two sides of {folder / name} have {len(sides[0])} and {len(sides[1])} lines")
    return sides


def main(words: list[str] | None = None) -> tuple[nn.Module, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--languages", nargs=2, default=["de", "en"], metavar=("FROM", "TO"))
    parser.add_argument("--test", default="test_2016_flickr", help="the held-out files, less their endings")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--micro-batch", type=int, default=32)
    parser.add_argument("--out", type=Path, help="a file for the weights")
    arguments = parser.parse_args(words)

    torch.manual_seed(1)
    train = read_pairs(arguments.data, "train", arguments.languages)
    questions, answers = read_pairs(arguments.data, arguments.test, arguments.languages)
    source, target = map(Vocabulary, train)
    loader = DataLoader(list(zip(*train, strict=True)), arguments.batch, shuffle=True)
    model = Translator(len(source.words), len(target.words), arguments.width)
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer = isotrain.torch.DistributedOptimizer(optimizer, model)  # isotrain 2 of 3
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.005, arguments.epochs * len(loader), pct_start=0.2
    )

    for _ in range(arguments.epochs):
        for batch in loader:
            optimizer.zero_grad()
            for x, y in optimizer.micro_batches(*batch, size=arguments.micro_batch):  # isotrain 3 of 3
                model(source.encode(x), target.encode(y)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
            scheduler.step()

    model.eval()
    with torch.no_grad():
        rows = [row for x in DataLoader(questions, 50) for row in model.translate(source.encode(x)).tolist()]
    translations = [target.decode(row) for row in rows]
    bleu = sacrebleu.corpus_bleu(translations, [answers], lowercase=True, force=True).score
    if isotrain.rank() == 0:  # isotrain: one process reports
        print(f"{questions[0]}\n{translations[0]}\nBLEU on {len(answers)} held-out sentences: {bleu:.1f}")
        if arguments.out:
            torch.save(model.state_dict(), arguments.out)
    return model, bleu


if __name__ == "__main__":
    main()
