"""Finding a model by its folder or its Hub id, without loading PyTorch."""

from contextlib import AbstractContextManager
from pathlib import Path

from streamdistill.utils.errors import UserError, about, first_line


def resolve(model: str) -> tuple[str, str | None]:
    """Return a model's absolute folder, or its name on the Hub and its commit."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{model} has no config.json; give a folder that save_pretrained wrote")
        return str(folder.resolve()), None
    from huggingface_hub import hf_hub_download  # slow to import, and not needed for a folder
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

    name, _, revision = model.partition("@")
    try:
        config = hf_hub_download(name, "config.json", revision=revision or None)
    except RevisionNotFoundError:
        raise UserError(f"{name} has no revision '{revision}' on the Hub") from None
    except (HFValidationError, RepositoryNotFoundError):
        raise UserError(
            f"{model} is neither a folder nor a Hub model that you may read; check the name, or run `hf auth login`"
        ) from None
    except Exception as error:  # the library and its HTTP client share no base class
        raise UserError(
            f"{model} is not a folder or in the local cache, and cannot be fetched from the Hub "
            f"({first_line(error.__cause__ or error)[:200]}); check the connection, or give a folder"
        ) from None
    return name, Path(config).parent.name


def about_init(model: str) -> AbstractContextManager[None]:
    return about(f"--init {model}: expected teachers, random or a masked LM", ", but ")
