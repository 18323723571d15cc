"""The exceptions that wgrt raises. Those that ONNX Runtime also has carry its names."""


class Error(Exception):
    """The base of every wgrt error."""


class InvalidArgument(Error, ValueError):
    """An input, an output name or an option is not what the model or the call expects."""


class InvalidGraph(Error):
    """The model breaks the rules of ONNX."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class NoSuchFile(Error, FileNotFoundError):
    """The model or its external data is missing."""


class NotImplemented(Error, NotImplementedError):
    """The model is valid, but uses something that wgrt cannot run."""


class DeviceError(Error, RuntimeError):
    """There is no adapter, or the device cannot do what was asked."""


class OutOfMemory(DeviceError, MemoryError):
    """A tensor does not fit on the device."""
