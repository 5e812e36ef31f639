"""A run and a study as Python users get them: their folders, with the model at hand. Only predicting loads torch."""

from typing import Any

from ktgraph.store.results import RunFolder, StudyFolder


class Run(RunFolder):
    def predict(self, images: Any, *, device: str | None = None) -> list[dict[str, Any]]:
        """The same as `ktgraph.predict`."""
        from ktgraph.inference.predict import predict

        return predict(self, images, device=device)


class Study(StudyFolder):
    @property
    def best(self) -> Run:
        """The winner's run."""
        return Run(self.folder)
