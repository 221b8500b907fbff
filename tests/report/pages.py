"""Reading a report back as a user sees it: its text, its tables and the words in its figures."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

from bids_painpredict.cli.main import main

HOSTILE = "<script>alert(1)</script> $\\frac{$ & 痛\x07"


class Report(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path, self.tags, self.links, self.rows = path, set(), [], []
        self.figures, self.viewers, self._parts, self._cell = {}, [], [], False
        self._headers = []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self._parts).split())
        assert "could not be drawn" not in self.text

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self._cell = tag in ("td", "th") or (tag == "a" and self._cell)
        named = dict(attributes)
        if tag == "img":
            self._image = base64.b64decode(named["src"].partition(",")[2])
        if tag == "iframe":
            self.viewers.append(named["srcdoc"])
        if named.get("class") == "file" and named["href"].endswith(".svg"):
            self.figures[named["href"]] = self._image
        if tag == "thead":
            self._headers.append(len(self.rows))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._cell = False
        self._parts.append(" ")

    def handle_data(self, data):
        if self.lasttag == "style" or not self.tags:
            return
        self._parts.append(data)
        if self._cell:
            self.rows[-1][-1] += data

    def cells(self, first_cell):
        """The first row that starts so, by its table's headings."""
        place = self.rows.index(self.row(first_cell))
        header = max(index for index in self._headers if index < place)
        return dict(zip(self.rows[header], self.rows[place], strict=True))

    def row(self, first_cell):
        return next(row for row in self.rows if row[0] == first_cell)

    def between(self, start, end):
        return self.text.rpartition(start)[2].partition(end)[0]

    def figure(self, ending):
        (svg,) = [svg for name, svg in self.figures.items() if name.endswith(f"{ending}.svg")]
        return ElementTree.fromstring(svg)

    def words_in(self, ending):
        return [node.text for node in self.figure(ending).findall(".//{*}text")]


def run_with_report(*words):
    return main([str(word) for word in words])


def group_report(bids, out, *options, label="main"):
    refits = () if {"--n-permutations", "--apply-model"} & {*options} else ("--n-permutations", 0)
    assert run_with_report(bids, out, "group", "--analysis-label", label, *options, *refits) == 0
    (path,) = out.glob(f"group/*_desc-{label}_report.html")
    return Report(path)
