"""Check a live batch against its stream, and work out what it changes: new images, corrections and descriptions."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from fscil.catalogue.contents import Catalogue, read_catalogue
from fscil.catalogue.entries import Part, Row, batch_entry
from fscil.catalogue.packs import store_in_packs
from fscil.console import counted, log
from fscil.errors import BadInput
from fscil.imagery.fitting import imagery_of
from fscil.live.committing import Draft
from fscil.records import Commit
from fscil.sources.collection import Collection, Sample, without_repeats
from fscil.sources.files import File
from fscil.sources.names import alphabetical, class_key
from fscil.sources.source import Source
from fscil.store.blobs import Blobs
from fscil.store.erased import erased_ids


class Intake:
    """A batch beside its stream's catalogue. Faults gather in `collection.faults`, and remarks in `notices`.

    `batch` is the name under which earlier files of the batch may have been learned. `samples` are the images that it
    has not sent before with these labels, `new` those of them that the stream lacks, and `corrections` counts those
    that the stream has under another label.
    """

    def __init__(
        self,
        source: Source,
        tree: Sequence[File] | None,
        parent: Commit,
        blobs: Blobs,
        stack: ExitStack,
        batch: str | None,
        is_base: bool,
    ) -> None:
        self._parent, self._blobs, self._is_base = parent, blobs, is_base
        self._catalogue = catalogue = read_catalogue(blobs, parent)
        self.notices: list[str] = []
        self.collection = Collection(source, source.labelled(tree), stack, list(catalogue.names.values()))
        self._drop_erased()
        unrepeated = _not_sent_before(_unambiguous(without_repeats(self.collection.samples)), catalogue, batch)
        labels = {sample.label for sample in unrepeated}
        described = _not_described_before(self.collection.descriptions, catalogue, batch)
        names = {label: self._present_name(label) for label in sorted(labels | described.keys())}
        self.samples = [replace(sample, label=names[sample.label]) for sample in unrepeated]
        self._descriptions = {names[label]: text for label, text in described.items()}

        self.new = [sample for sample in self.samples if sample.id not in catalogue.images]
        self.corrections = self._count_corrections()
        if repeats := len(self.samples) - len(self.new) - self.corrections:
            log.info("%d images came earlier, and count once.", repeats)
        if parent.model or is_base:
            self._check_classes()
        trained = [sample for sample in self.samples if sample.part == "train"] or self.samples
        self.imagery = parent.model.imagery if parent.model else imagery_of(self.collection, trained, parent.config)

    @property
    def changes_anything(self) -> bool:
        current = {self._catalogue.names[number]: text for number, text in self._catalogue.descriptions.items()}
        return bool(self.new or self.corrections or self._descriptions.items() - current.items())

    def draft(self, batch: str, fingerprint: str) -> Draft:
        """Store the new images, and return the next version with this batch in its catalogue."""
        parent, catalogue = self._parent, self._catalogue
        packs = store_in_packs(self._blobs, self.collection, self.new, self.imagery)
        self.require_sound()
        classes = catalogue.classes.with_names(alphabetical(sample.label for sample in self.samples))
        numbers = {label: classes.number(label) for label in {sample.label for sample in self.samples}}
        learned: Part = "either" if self._is_base else "train"
        rows = [
            Row(
                sample.id,
                numbers[sample.label],
                learned if sample.part == "train" else "test",
                packs.get(sample.id) or catalogue.images[sample.id].pack,
                sample.path,
            )
            for sample in self.samples
        ]
        descriptions = {number: text for name, text in self._descriptions.items() if (number := classes.find(name))}
        commit = parent.child(
            "base" if self._is_base else "incremental",
            batch=batch,
            classes=classes.records,
            catalogue=parent.catalogue.extended(batch_entry(parent.version + 1, batch, rows, descriptions)),
            packs=sorted(set(packs.values())),
            ledger=parent.ledger.extended((batch, fingerprint, None)),
        )
        return Draft(commit, self.imagery)

    def require_sound(self) -> None:
        if self.collection.faults:
            raise BadInput.listing(self.collection.faults)

    def _drop_erased(self) -> None:
        erased, samples = erased_ids(self._blobs.store), self.collection.samples
        if barred := [sample.path for sample in samples if sample.id in erased]:
            others = f" and {counted(len(barred) - 1, 'other')}" if len(barred) > 1 else ""
            reason = f"Images that were erased from this store may not return: {barred[0]}{others}."
            if len(barred) == len(samples):
                raise BadInput(f"{reason} The batch has no other image.")
            self.notices.append(f"{reason} The batch is taken without them.")
            self.collection.samples = [sample for sample in samples if sample.id not in erased]

    def _present_name(self, label: str) -> str:
        classes = self._catalogue.classes
        number = classes.find(label)
        if number is None or classes.is_current(label, number):
            return label
        self.notices.append(
            f"{label!r} is a former name of the class {classes.name(number)!r}, so its images go there."
        )
        return classes.name(number)

    def _count_corrections(self) -> int:
        images, classes = self._catalogue.images, self._catalogue.classes
        known = (sample for sample in self.samples if sample.id in images)
        moves = Counter((classes.name(images[sample.id].number), sample.label) for sample in known)
        corrections = {(old, new): count for (old, new), count in moves.items() if class_key(old) != class_key(new)}
        for (old, new), count in sorted(corrections.items()):
            self.notices.append(f"The label of {counted(count, 'image')} of {old!r} is corrected to {new!r}.")
        return sum(corrections.values())

    def _check_classes(self) -> None:
        """An image that is held out stays so when it is sent again, whichever folder it is in."""
        images, faults = self._catalogue.images, self.collection.faults
        taught = {sample.label for sample in self.samples if images.get(sample.id, sample).part in ("train", "either")}
        only_tested = {sample.label for sample in self.samples} - taught - set(self._catalogue.names.values())
        faults.extend(f"The class {name!r} has test images but no training images." for name in sorted(only_tested))
        if self._is_base and len(taught) < 2:
            faults.append(f"Too few classes: a base batch needs at least 2, and this one has {len(taught)}.")


def _unambiguous(samples: list[Sample]) -> list[Sample]:
    """Leave out a held-out image that the batch gives two labels."""
    labels = Counter(id_ for id_, _ in {(sample.id, sample.label) for sample in samples})
    return list({sample.id: sample for sample in samples if labels[sample.id] == 1}.values())


def _not_sent_before(samples: list[Sample], catalogue: Catalogue, batch: str | None) -> list[Sample]:
    """A batch is read again whenever its files change. What it sent before must not undo the edits made since."""
    entries = [entry for entry in catalogue.entries if entry["batch"] == batch]
    sent = {id_: number for entry in entries for id_, number, *_ in entry["images"]}
    omits_repeats = any(entry["omits_repeats"] for entry in entries)

    def was_sent(sample: Sample) -> bool:
        if sample.id in sent:
            return catalogue.classes.has_borne(sample.label, sent[sample.id])
        return omits_repeats and sample.id in catalogue.images

    return [sample for sample in samples if not was_sent(sample)]


def _not_described_before(descriptions: dict[str, str], catalogue: Catalogue, batch: str | None) -> dict[str, str]:
    entries = (entry for entry in catalogue.entries if entry["batch"] == batch)
    sent = {number: text for entry in entries for number, text in entry["descriptions"]}
    return {
        label: text
        for label, text in descriptions.items()
        if not any(text == earlier and catalogue.classes.has_borne(label, number) for number, earlier in sent.items())
    }
