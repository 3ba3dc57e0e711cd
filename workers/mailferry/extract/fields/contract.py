"""Holding a grid's rows to the declared fields."""

from mailferry.config.fields import DeclaredField
from mailferry.contracts.rows import NULL, encode_cell
from mailferry.errors import BadEmail
from mailferry.extract.fields.binding import bind, new_column
from mailferry.extract.fields.dates import Dates
from mailferry.extract.fields.numbers import Numbers
from mailferry.extract.fields.spelling import Ambiguous, Booleans, Spelling
from mailferry.extract.formats.grid import Block, Fault, Grid, column_names, join_columns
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
        binding = self.binding
        source = block.columns(len(self._headings))
        for index in binding.unheaded:
            if "".join(source[index]).strip():
                raise new_column([column_names(self._headings)[index]])
        faults = self._faults_in_use(block)
        columns = []
        for (name, declared, index), spelling in zip(binding.fields, self._spellings, strict=True):
            if index is None:
                column = [encode_cell(declared.constant or "")] * len(block.numbers)
            else:
                column = source[index]
            if spelling is None:
                column = list(map(str.strip, column))
            else:
                if block.faults:  # A row of the wrong shape says nothing about how a column is spelled.
                    column = [
                        "" if n in block.faults and block.faults[n][0].cells else c
                        for n, c in zip(block.numbers, column, strict=True)
                    ]
                try:
                    column, bad = spelling.convert(column)
                except Ambiguous as doubt:
                    place = f'{self._row} {block.numbers[doubt.index]}, field "{name}"'
                    raise BadEmail(
                        "ambiguous_value", f"{place}: it can be read in two ways. {spelling.advice}."
                    ) from None
                for at in bad:
                    faults.setdefault(block.numbers[at], []).append(
                        _fault(f"expected {spelling.expected}", name, index)
                    )
            if (declared.required or spelling) and "" in column:
                if declared.required:
                    for number in (number for number, cell in zip(block.numbers, column, strict=True) if not cell):
                        faults.setdefault(number, []).append(_fault("expected a value, as it is required", name, index))
                if spelling:
                    column = [cell or NULL for cell in column]
            columns.append(column)
        columns += [source[index] for index in binding.added]
        return Block(join_columns(columns), block.numbers, faults)

    def _faults_in_use(self, block: Block) -> dict[int, list[Fault]]:
        if not block.faults:
            return {}
        used = {None, *self.binding.added, *self.binding.unheaded, *(index for _, _, index in self.binding.fields)}
        in_use = {number: [f for f in found if f.column in used] for number, found in block.faults.items()}
        return {number: found for number, found in in_use.items() if found}


def _fault(reason: str, name: str, column: int | None) -> Fault:
    return Fault(f'{reason} for the field "{name}"', column)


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
