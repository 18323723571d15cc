"""Parse the declarations of snippets, and the statements of functions and of a body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from wgrt.compute.elements import PREFIX, Element, element
from wgrt.compute.language import types
from wgrt.compute.language.expressions import MAX_PRIVATE_BYTES, Expressions, Meaning, Operand, Uses
from wgrt.compute.language.tokens import END, Tokens
from wgrt.compute.language.types import UNKNOWN, Kind, Type
from wgrt.compute.snippets import Snippet

_ASSIGNMENTS = tuple(f"{sign}=" for sign in ("", "<<", ">>", *"+-*/%&|^"))


class Source(Expressions):
    """A body and the snippets that it uses.

    Only the body sees the `given` names, among which are the tensors that `uses` is to describe. All see the `aliases`.
    """

    def __init__(
        self,
        body: Snippet,
        given: Mapping[str, Meaning],
        uses: Mapping[str, Uses] | None = None,
        aliases: Mapping[str, Element] | None = None,
    ) -> None:
        snippets = body.closure()
        super().__init__(Tokens(snippets), uses or {})
        self._aliases = {name: element(x, name) for snippet in snippets for name, x in snippet.types.items()}
        self._aliases |= aliases or {}
        self._module = {name: Meaning(types.of_element(kind), "type") for name, kind in self._aliases.items()}
        self._unread: dict[str, int | None] = {}  # where each declaration starts, or None while it is being read
        self._functions: list[tuple[int, dict[str, Meaning]]] = []  # where each body starts, and its parameters
        self.workgroup: dict[str, Type] = {}
        self._private_bytes = 0
        self._returns = False
        try:
            self._snippets()
            self._body(given)
        except RecursionError:
            raise self.tokens.error(self.tokens.place - 1, "This code is nested too deeply.") from None

    def declarations(self, elements: Iterable[Element]) -> str:
        """Those of the snippets, and of the types of these elements."""
        head = [*dict.fromkeys(text for kind in (*elements, *self._aliases.values()) for text in kind.declarations)]
        head += [f"alias {PREFIX}{name} = {kind.type};" for name, kind in self._aliases.items()]
        return "\n".join([*head, self.tokens.text(0, self.tokens.last_start)])

    def body(self) -> str:
        return self.tokens.text(self.tokens.last_start)

    def declared(self, name: str) -> Meaning | None:
        """Snippets may come in any order, so a declaration is read when it is first needed."""
        if name in self.scope:
            return self.scope[name]
        if name in self._unread:
            if (start := self._unread[name]) is None:
                raise self.tokens.error(self.tokens.place - 1, f"{name!r} is defined in terms of itself.")
            outer = self.tokens.place, self.scope
            self.tokens.place, self.scope, self._unread[name] = start, ChainMap(), None
            self._module[name] = self._declaration()
            self.tokens.place, self.scope = outer
            del self._unread[name]
        return self._module.get(name)

    def _snippets(self) -> None:
        tokens, assertions = self.tokens, []
        while tokens.place < tokens.last_start:
            if tokens.accept("const_assert"):
                assertions.append(tokens.place)
                tokens.skip_to(";")
            elif not tokens.accept(";", END):
                self._skim()
        for name in list(self._unread):
            self.declared(name)
        for tokens.place in assertions:
            self.value()
            tokens.expect(";")
        for tokens.place, parameters in self._functions:
            self.scope = ChainMap(parameters)
            self._block()

    def _skim(self) -> None:
        """Note where a declaration is, and pass over it."""
        tokens, start, keyword = self.tokens, self.tokens.place, self.tokens.peek()
        if not tokens.accept("fn", "struct", "alias", "const", "var"):
            raise tokens.unexpected("fn, struct, alias, const or var")
        if keyword == "var" and not (tokens.accept("<") and tokens.accept("private", "workgroup")):
            raise tokens.error(start, "A snippet's variable must be var<private> or var<workgroup>.")
        tokens.accept(">")
        name = tokens.all[tokens.name()].text
        if name in self._unread or name in self._module:
            raise tokens.error(start, f"{name!r} is declared twice.")
        self._unread[name] = start
        tokens.skip_to("{" if keyword in ("fn", "struct") else ";")
        tokens.place = max(tokens.place, tokens.all[tokens.place].partner) + 1

    def _declaration(self) -> Meaning:
        tokens, keyword = self.tokens, self.tokens.peek()
        if keyword in ("var", "const"):
            _, meaning = self._variable()
            tokens.expect(";")
            return meaning
        tokens.take()
        self._new_name()
        if keyword == "struct":
            return Meaning(types.struct(self._typed_names("{", "}")), "type")
        if keyword == "alias":
            tokens.expect("=")
            meaning = Meaning(self.type(), "type")
            tokens.expect(";")
            return meaning
        parameters = {name: Meaning(kind) for name, kind in self._typed_names("(", ")").items()}
        meaning = Meaning(self.type() if tokens.accept("->") else UNKNOWN, "function")
        self._functions.append((tokens.place, parameters))
        return meaning

    def _new_name(self) -> str:
        k = self.tokens.name()
        self.tokens.write(k, PREFIX + self.tokens.all[k].text)
        return self.tokens.all[k].text

    def _typed_names(self, opener: str, closer: str) -> dict[str, Type]:
        self.tokens.expect(opener)
        found = {}
        for _ in self.listed(closer):
            name = self._new_name()
            self.tokens.expect(":")
            found[name] = self.type()
        return found

    def _variable(self) -> tuple[str, Meaning]:
        tokens, k, keyword, space = self.tokens, self.tokens.place, self.tokens.peek(), ""
        tokens.take()
        if keyword == "var" and tokens.accept("<"):
            space = tokens.all[tokens.name()].text
            tokens.expect(">")
        name = self._new_name()
        written = self.type() if tokens.accept(":") else None
        operand = self.expression() if tokens.accept("=") else None
        if operand and not (keyword == "let" and operand.is_pointer):
            operand = self.loaded(operand)
        if (kind := written or (operand.type if operand else None)) is None:
            raise tokens.unexpected("a type or a value")
        if space == "workgroup":
            self.workgroup[PREFIX + name] = kind
        elif kind.kind in (Kind.ARRAY, Kind.STRUCT):
            self._private_bytes += kind.nbytes
            if self._private_bytes > MAX_PRIVATE_BYTES:
                raise tokens.error(k, f"The arrays of a thread may take {MAX_PRIVATE_BYTES:,} bytes in all.")
        value = operand.value if operand and keyword == "const" and kind.text != "f32" else None
        if operand and operand.is_pointer:
            return name, Meaning(kind, tensor=operand.tensor, partial=operand.partial)
        return name, Meaning(kind, value=value)

    def _body(self, given: Mapping[str, Meaning]) -> None:
        """That of an operation or an order may be one expression."""
        tokens = self.tokens
        tokens.place, self.scope, self._returns = tokens.last_start, ChainMap({}, dict(given)), False
        if not self.uses and all(token.text != "return" for token in tokens.all[tokens.place :]):
            self.value()
            tokens.wrap(tokens.last_start, tokens.place - 1, "return ", ";")
            tokens.accept(";")
            if tokens.peek() != END:
                raise tokens.unexpected("the end of the expression")
        while tokens.peek() != END:
            self._statement()

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        self.scope = self.scope.new_child()
        yield
        self.scope = self.scope.parents

    def _block(self) -> None:
        self.tokens.expect("{")
        with self._inner_scope():
            while not self.tokens.accept("}"):
                self._statement()

    def _statement(self) -> None:
        tokens = self.tokens
        if tokens.accept("if"):
            self.value()
            self._block()
            if tokens.accept("else"):
                (self._statement if tokens.peek() == "if" else self._block)()
        elif tokens.accept("while"):
            self.value()
            self._block()
        elif tokens.accept("for"):
            self._for()
        elif tokens.accept("switch"):
            self._switch()
        elif tokens.accept("loop", "continuing") or tokens.peek() == "{":
            self._block()
        else:
            self._returns |= tokens.peek() == "return"
            if tokens.accept("return", "break", "continue", "const_assert"):
                if tokens.accept("if") or tokens.peek() not in (";", "}", END):
                    self.value()
            elif tokens.peek() != ";":
                self._simple()
            tokens.expect(";")

    def _for(self) -> None:
        self.tokens.expect("(")
        with self._inner_scope():
            for closer, is_test in (";", False), (";", True), (")", False):
                if self.tokens.peek() != closer and is_test:
                    self.value()
                elif self.tokens.peek() != closer:
                    self._simple(in_header=True)
                self.tokens.expect(closer)
            self._block()

    def _switch(self) -> None:
        tokens = self.tokens
        self.value()
        tokens.expect("{")
        while not tokens.accept("}"):
            if not tokens.accept("default"):
                tokens.expect("case")
                while tokens.peek() not in (":", "{"):
                    if not tokens.accept("default", ","):
                        self.value()
            tokens.accept(":")
            self._block()

    def _simple(self, in_header: bool = False) -> None:
        """A declaration, an assignment or a call."""
        tokens, k = self.tokens, self.tokens.place
        if tokens.peek() in ("let", "var", "const"):
            name, meaning = self._variable()
            if name in self.scope and self.scope[name].role == "tensor":
                raise tokens.error(k, f"{name!r} is a tensor of this kernel. Give the variable another name.")
            self.scope[name] = meaning
        elif tokens.accept("_"):
            tokens.expect("=")
            self.value()
        else:
            target, sign = self.expression(), tokens.place
            if tokens.accept(*_ASSIGNMENTS):
                self.value()
            elif not tokens.accept("++", "--") and (target.tensor or tokens.all[sign - 1].text != ")"):
                raise tokens.unexpected("an assignment")
            if target.tensor:
                self._store(target, sign, in_header)

    def _store(self, target: Operand, sign: int, in_header: bool) -> None:
        """The statement that has just been read assigns to an element of a tensor."""
        tokens, name, use, end = self.tokens, target.tensor, self.changed(target), self.tokens.place - 1
        if target.is_pointer:
            raise tokens.error(sign, f"This assigns to a pointer into {name!r}. Put * before it.")
        # Only the member that changes is stored, since another thread may own the rest.
        store = f"wgrt_{name}_" + use.writes.setdefault(target.path, f"set{len(use.writes) or ''}")
        if sign == target.last + 1 and tokens.all[sign].text == "=":
            tokens.wrap(target.first, end, f"{store}(", ")")
            tokens.write(sign, ",")
            tokens.all[sign].space = ""
            own = sign == target.first + 1 and tokens.all[target.first].text == name
            use.fills |= own and len(self.scope.maps) == 2 and not self._returns
        elif in_header:
            raise tokens.error(sign, f"The header of a for loop can change {name!r} only with a plain =.")
        else:
            use.reads = True
            copy = f"; var wgrt_new = wgrt_{name}_get(wgrt_at); wgrt_new"
            tokens.wrap(target.first, target.last, "{ let wgrt_at = ", copy)
            tokens.wrap(end, end, "", f"; {store}(wgrt_at, wgrt_new); }}")
