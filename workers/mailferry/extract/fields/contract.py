"""Holding a grid's rows to the declared fields."""

from itertools import compress
from operator import not_

from mailferry.config.fields import DeclaredField
from mailferry.contracts.rows import NULL, encode_cell, join_columns
from mailferry.errors import BadEmail
from mailferry.extract.fields.binding import bind, new_column
from mailferry.extract.fields.dates import Dates
from mailferry.extract.fields.numbers import Numbers
from mailferry.extract.fields.spelling import Ambiguous, Booleans, Spelling
from mailferry.extract.formats.grid import Block, Fault, Grid, column_names
from mailferry.extract.formats.plan import Plan


class Contract:
    """The fields as they apply to one file."""

    def __init__(self, grid: Grid, plan: Plan) -> None:
        self.binding = bind(grid.headings, grid.sparse, plan)
        self._headings = grid.headings
        self._row = "record" if grid.sparse else "row"
        self._spellings = [_spelling(declared, plan) for _, declared, _ in self.binding.fields]

    def apply(self, block: Block) -> Block:
        """The block with the fields' columns. Its faults are those that matter to them."""
        source = block.columns(len(self._headings))
        for spare in self.binding.unheaded:
            if "".join(source[spare]).strip():
                raise new_column([column_names(self._headings)[spare]])
        faults = self._faults_in_use(block)
        columns = []
        for (name, declared, index), spelling in zip(self.binding.fields, self._spellings, strict=True):
            cells = [encode_cell(declared.constant or "")] * len(block.numbers) if index is None else source[index]
            if spelling:
                cells, bad = self._convert(cells, spelling, name, block)
                for at in bad:
                    faults.setdefault(block.numbers[at], []).append(_fault(spelling.expected, name, index))
            else:
                cells = list(map(str.strip, cells))
            if declared.required and "" in cells:
                for number in compress(block.numbers, map(not_, cells)):
                    faults.setdefault(number, []).append(_fault("a value, as it is required", name, index))
            columns.append([cell or NULL for cell in cells] if spelling and "" in cells else cells)
        columns += [source[added] for added in self.binding.added]
        return Block(join_columns(columns), block.numbers, faults)

    def _convert(self, cells: list[str], spelling: Spelling, name: str, block: Block) -> tuple[list[str], list[int]]:
        if block.faults:  # A row of the wrong shape says nothing about how a column is spelled.
            misshapen = {number for number, found in block.faults.items() if found[0].cells}
            cells = ["" if number in misshapen else cell for number, cell in zip(block.numbers, cells, strict=True)]
        try:
            return spelling.convert(cells)
        except Ambiguous as doubt:
            place = f'{self._row} {block.numbers[doubt.index]}, field "{name}"'
            raise BadEmail("ambiguous_value", f"{place}: it can be read in two ways. {spelling.advice}.") from None

    def _faults_in_use(self, block: Block) -> dict[int, list[Fault]]:
        if not block.faults:
            return {}
        used = {None, *self.binding.added, *self.binding.unheaded, *(index for _, _, index in self.binding.fields)}
        in_use = {number: [f for f in found if f.column in used] for number, found in block.faults.items()}
        return {number: found for number, found in in_use.items() if found}


def _fault(expected: str, name: str, column: int | None) -> Fault:
    return Fault(f'the field "{name}" expected {expected}', column)


def _spelling(declared: DeclaredField, plan: Plan) -> Spelling | None:
    if declared.type == "text":
        return None
    if declared.type == "boolean":
        return Booleans()
    constant = declared.constant is not None  # Written in the configuration, not by a sender.
    if declared.type in ("date", "datetime"):
        return Dates(declared.type == "datetime", declared.date_format or plan.options.date_format)
    return Numbers(
        declared.type == "integer", declared.decimal_mark or ("." if constant else plan.options.decimal_mark)
    )
