"""Requests to upload and to download the parts of a file."""

from ...schemas.catalogue import BeginFile, DropFile, GetPart, Part, PutPart, count_parts
from ...schemas.errors import NotPermittedError
from ..rights import Access
from ..stores.files import FileStore
from ..stores.items import ItemStore
from .lookup import log_download
from .routing import UserRequest, repeatable


class FileHandler:
    """Passes the parts of files between users and the coordinator's disk."""

    def __init__(self, files: FileStore, items: ItemStore) -> None:
        self._files = files
        self._items = items

    @repeatable("add")
    def begin_upload(self, request: UserRequest, message: BeginFile) -> None:
        self._files.begin_upload(request.user.name, message.id, message.size)

    @repeatable("add")
    def put_part(self, request: UserRequest, message: PutPart) -> None:
        self._files.write_part(request.user.name, message.id, message.index, message.data)

    @repeatable("add")
    def drop_upload(self, request: UserRequest, message: DropFile) -> None:
        self._files.drop_upload(request.user.name, message.id)

    @repeatable("get")
    def get_part(self, request: UserRequest, message: GetPart) -> Part:
        """Return one part of a file. Access is checked for each part, so losing it stops a download."""
        item = self._items.by_id(request.user.name, message.item)
        if item and not item.secret:
            log_download(request, item)
            if item.access >= Access.VIEW and message.index < count_parts(item.size):
                return Part(data=self._files.read_part(item.content, message.index))
        raise NotPermittedError("The file has been deleted or replaced, or you have no access to it.")
