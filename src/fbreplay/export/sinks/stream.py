"""What the sinks that write text to a file or a pipe have in common."""

from dataclasses import replace

from fbreplay.export.offsets import Offsets
from fbreplay.export.output import Output
from fbreplay.export.sinks.sink import Sink


class StreamSink(Sink):
    """Keeps the position in step with an `Output`."""

    output: Output

    def use(self, output: Output) -> None:
        self.output = output
        self.write = output.write
        self.retracts = output.path is not None

    def save(self, offsets: Offsets) -> None:
        output = self.output
        output.mark()
        if self.has_place:
            output.secure()
        else:
            output.flush()
        super().save(replace(offsets, output=(str(output.path), output.size) if output.path else None))

    def abandon(self) -> bool:
        self.output.abandon()
        return not self.output.torn
