"""Change events as JSON Lines."""

from fbreplay.export.options import ExportOptions
from fbreplay.export.output import Output
from fbreplay.export.sinks.events import EventSink, Names, Runs
from fbreplay.export.sinks.stream import StreamSink


class LinesSink(StreamSink, EventSink):
    """Writes each event's value on a line. With `options.keys`, a line has its topic and its key as well."""

    def __init__(self, output: Output, options: ExportOptions, names: Names, none_codec: str) -> None:
        super().__init__(options, names, none_codec)
        self.use(output)

    def send(self, topic: str, key: str | None, value: str | Runs | None) -> None:
        ending = "\n"
        if self.options.keys:
            self.write(f'{{"topic":"{topic}","key":{key or "null"},"value":')
            ending = "}\n"
            value = value or "null"
        if isinstance(value, str):
            self.write(value + ending)
        elif value:
            for run in value:
                self.write(run)
            self.write(ending)

    def commit(self) -> bool:
        has_events = super().commit()
        self.output.mark()
        return has_events

    def end(self, *, failed: bool) -> None:
        if failed:
            self.output.discard()
