"""The protobuf message classes, each made when it is first imported. `messages.pyi` gives them their types."""

from google.protobuf.message import Message as Message
from google.protobuf.message_factory import GetMessageClass

from salver.wire.proto.pool import FULL_NAMES, POOL


def __getattr__(name: str) -> type[Message]:
    if name not in FULL_NAMES:
        raise AttributeError(f"No protobuf message is called {name}.")
    made = globals()[name] = GetMessageClass(POOL.FindMessageTypeByName(FULL_NAMES[name]))
    return made
