"""HTML as a parser sees it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    """`elements` holds each tag with its attributes, and `text` the words outside its code."""

    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self._data = source, [], []
        self.feed(source)

    @classmethod
    def read(cls, path):
        return cls(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self._data.append(data)

    @property
    def text(self):
        return squeezed("".join(self._data))

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}

    def values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]


def squeezed(text):
    return " ".join(text.split())
