"""Data sets on the Hugging Face Hub, by their parquet files."""

from pathlib import Path

from ktgraph.config.options import Reading
from ktgraph.data import finding
from ktgraph.data.finding import files_under
from ktgraph.data.listing import Listing
from ktgraph.data.readers import parquet
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError

PREFIX = "hf:"
# Where the Hub keeps its own parquet copy of a data set that was uploaded in another form.
CONVERTED = "refs/convert/parquet"


def read(origin: str, reading: Reading) -> Listing:
    words = origin.removeprefix(PREFIX).strip("/").split("/")
    if len(words) < 2 or not all(words) or ".." in words:
        raise InputError("the form is hf:OWNER/NAME, or hf:OWNER/NAME/FOLDER for one of several sets.")
    repository, folder = "/".join(words[:2]), "".join(f"{word}/" for word in words[2:])
    say(f"Fetching the parquet files of {repository} from the Hugging Face Hub, unless they are cached.")
    fault = InputError("the data set has no parquet files there. Download it, and give its folder.")
    for revision in (None, CONVERTED):
        try:
            root = _download(repository, folder, revision) / folder
        except InputError as error:  # offline, the cache may hold the other revision alone
            fault = error
            continue
        if root.is_dir() and (files := finding.kept(reading, root, files_under(root, parquet.SUFFIXES))):
            return parquet.read(root, files, reading)
    raise fault


def _download(repository: str, folder: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, repo_type="dataset", revision=revision, allow_patterns=f"{folder}*.parquet"
            )
        )
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"no parquet files could be fetched ({cause}). Check the name, the connection and, for a "
            "private or gated set, HF_TOKEN; or give a folder of its parquet files."
        ) from None
