"""The programs whose reading forms are known. `recommended` allows exactly these forms."""

import re
from collections.abc import Callable, Sequence

from benthic.policy.shell import searches
from benthic.policy.shell.git import git
from benthic.policy.shell.options import Use, among, fixed, scan

Reader = Callable[[Sequence[str], str], Use]

# No argument makes these write, launch anything or print what a file holds.
ANY_ARGUMENTS = {
    "ls", "dir", "pwd", "which", "type", "uname", "whoami", "id", "groups", "uptime", "nproc", "lscpu",
    "lsmem", "tr", "echo", "true", "false", ":", "exit", "sleep", "seq", "basename", "dirname", "realpath",
    "readlink", "stat", "df", "free", "arch", "cal", "locale", "getconf", "expr", "tty", "sw_vers",
}  # fmt: skip
PRINT_FILES = (
    "cat", "head", "tail", "cut", "md5sum", "sha1sum", "sha256sum", "sha512sum", "cksum",
    "nl", "tac", "rev", "od", "cmp", "comm", "paste", "fold", "column", "shasum", "b2sum", "hexdump",
    "expand", "fmt", "join",
)  # fmt: skip
MEASURE_FILES = ("wc", "du")
# Not yarn, pnpm, cargo, go or mvn: a project's files choose what those run, even to print a version.
_PRINTS_VERSION = re.compile(
    r"(python[0-9.]*|pip3?|uv|ruff|node|npm|deno|bun|tsc|ruby|perl|php|java|javac|gcc|g\+\+|cc|clang|make|cmake"
    r"|bash|zsh|curl|wget|docker|gh|psql|sqlite3|tar|sed|awk|jq) --version"
    r"|python[0-9.]* -V|(node|npm|ruby|perl|php) -v|javac? -version"
)
FIND_RUNS = {"-exec", "-execdir", "-ok", "-okdir"}
_FIND_ACTIONS = {*FIND_RUNS, "-delete", "-fprint", "-fprint0", "-fprintf", "-fls", "-files0-from"}


def _delimited(mark: str) -> str:
    """A sed regex up to `mark`, with no mark inside brackets: versions of sed disagree about that."""
    bracket = rf"\[\^?(?:\[:[a-z]+:\]|[^\[\]\n{mark}])+(?<![\\^])\]"
    return rf"(?:[^\\\n\[{mark}]|\\[^\n]|{bracket})*+{mark}"


_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|\$|\+[0-9]+|/{_delimited('/')}I?)"
_REPLACE = "|".join(
    rf"s{m}{_delimited(m)}(?:[^\\\n{m}]|\\[^\n])*+{m}[gpiI0-9]*" for m in ("/", r"\|", "#", "@", ",")
)
_SED_COMMAND = rf"(?:[pPdDnNqQlgGhHx=]|{_REPLACE})(?= *(?:[\n;}}]|$))"
_SED_SCRIPT = re.compile(rf"(?:[ \n;}}]|(?:{_ADDRESS}(?:, *{_ADDRESS})?)? *+!? *+(?:\{{|{_SED_COMMAND}))*+")
_AWK_BEYOND_PRINTING = re.compile(r"system|getline|ENVIRON|ARG[VC]|SYMTAB|extension|@|\\\n")
_AWK_REDIRECTION = r">|(?<!\|)\|(?!\|)"
# A string, or a regex where no division could be, with brackets that every awk ends at the same place.
_AWK_LITERAL = re.compile(
    r'"(?:[^"\\\n]|\\.)*+"|(?:^|(?<=[~(,!&|;{}])) *'
    r"/(?:[^/\\\[\n]|\\.|\[\^?+(?:\[:[a-z]+:\]|[^\[\]/\\\n])++\])++/"
)
_PS_EVERY_PROCESS = re.compile(r"-e[fFlwH]*|-eo [a-z%,=]+")


def _unless(flags: str = "", valued: str = "") -> Reader:
    return lambda arguments, cwd: Use(arguments, among(arguments, flags, valued))


def prints_version(words: Sequence[str]) -> bool:
    return len(words) == 2 and bool(_PRINTS_VERSION.fullmatch(" ".join(words)))


def _measure(arguments: Sequence[str], cwd: str) -> Use:
    """Sizes show nothing of a file, but a file of names is quoted in errors."""
    return Use(arguments if among(arguments, "--files0-from") else ())


def _find(arguments: Sequence[str], cwd: str) -> Use:
    actions = [argument for argument in arguments if argument in _FIND_ACTIONS]
    return Use(arguments if actions else (), actions)


def _strings(arguments: Sequence[str], cwd: str) -> Use:
    return Use(arguments, [word for word in arguments if word.startswith("@")])  # a file of more arguments


def _sed(arguments: Sequence[str], cwd: str) -> Use:
    # -i takes its suffix attached or not at all, which getopt's usual forms can't express.
    plain = ["--in-place" if re.fullmatch(r"-[nEr]*i(\.\w+)?", word) else word for word in arguments]
    spec = "-nErsuz -e= --expression= --quiet --silent --regexp-extended --in-place"
    options = scan(plain, spec, in_order=True)
    scripts, files = options.values("-e --expression"), options.operands
    if not scripts:
        count = 2 if files[:1] == [""] else 1  # macOS: sed -i '' SCRIPT
        scripts, files = [fixed(script) for script in files[:count]], files[count:]
    extras = [*options.unknown_flags, *(file for file in files if file.startswith("-") and file != "-")]
    extras += ["--in-place"] if options.has("--in-place") else []
    extras += [script for script in scripts if not _SED_SCRIPT.fullmatch(script)]
    return Use(arguments if options.unknown_flags else files, extras)


def _awk(arguments: Sequence[str], cwd: str) -> Use:
    options = scan(arguments, "-Fv=", in_order=True)
    script, *files = options.operands or [""]
    extras = options.unknown_flags + [file for file in files if file.startswith(("-", "/inet"))]
    if _AWK_BEYOND_PRINTING.search(fixed(script)) or _redirects(script):
        extras.append(script)
    return Use(arguments if extras else files, extras)


def _redirects(script: str) -> bool:
    """Whether one of awk's print statements may go to a file or a command."""
    code = _AWK_LITERAL.sub(" 0 ", script)
    if re.search('["/#]', code):  # where its statements end can't be told
        return bool(re.search(_AWK_REDIRECTION, script.partition("print")[2]))
    return any(re.search(_AWK_REDIRECTION, each.partition("print")[2]) for each in re.split("[;{}]", code))


def _jq(arguments: Sequence[str], cwd: str) -> Use:
    options = scan(
        arguments, "-rcnesSjaMCR --raw-output --compact-output --slurp --sort-keys --tab --indent="
    )
    script, *files = options.operands or [""]
    extras = options.unknown_flags + re.findall(
        r"(?<![.\w])(?:env|ENV|import|include|modulemeta)\b", fixed(script)
    )
    extras += re.findall(r"\.\.env\b|[0-9]\.env\b", script)
    return Use(arguments if extras else files, extras)


def _uniq(arguments: Sequence[str], cwd: str) -> Use:
    options = scan(arguments, "-cdDiuz -fsw= --count --repeated --unique --ignore-case", in_order=True)
    return Use(arguments, options.unknown_flags + options.operands[1:])  # a second file is written


def _date(arguments: Sequence[str], cwd: str) -> Use:
    plain = [argument for argument in arguments if not re.fullmatch("-I[a-z]*", argument)]
    options = scan(plain, "-uR -dr= --utc --date= --iso-8601 --rfc-3339=")
    return Use(
        arguments, options.unknown_flags + [word for word in options.operands if not word.startswith("+")]
    )


def _hostname(arguments: Sequence[str], cwd: str) -> Use:
    options = scan(arguments, "-sfdiIaA --short --fqdn --long --domain")
    return Use(arguments, options.unknown_flags + options.operands)


def _ps(arguments: Sequence[str], cwd: str) -> Use:
    """BSD's `e` prints every process's environment, and ps falls back to BSD style when in doubt."""
    words = [word for word in arguments if not re.fullmatch(r"--sort=[\w%,+-]+|--forest|--no-headers", word)]
    extras = [word for word in words if "env" in word.lower()]
    if not _PS_EVERY_PROCESS.fullmatch(" ".join(words)):
        extras += [
            word
            for before, word in zip(["", *words], words, strict=False)
            if "e" in word.lower() and before not in ("-o", "-C", "-u", "-U")
        ]
    return Use((), extras)


def _printf(arguments: Sequence[str], cwd: str) -> Use:
    """Both -v and %n assign to a variable."""
    template = arguments[1] if len(arguments) > 1 and arguments[0] == "--" else "".join(arguments[:1])
    return Use((), re.findall(r"^-v|%[^a-zA-Z%]*[hjlLtz]*n", fixed(template)))


def _test(arguments: Sequence[str], cwd: str) -> Use:
    """-v evaluates an array subscript, which can run commands."""
    return Use((), [argument for argument in arguments if argument in ("-v", "-R")])


def _double_bracket(arguments: Sequence[str], cwd: str) -> Use:
    """So do the numeric comparisons of [[."""
    return Use((), [word for word in arguments if re.fullmatch("-([vR]|eq|ne|[lg][te])", word)])


def _set(arguments: Sequence[str], cwd: str) -> Use:
    strict_mode = re.fullmatch(
        r"([-+][eux]+ |[-+][eux]*o (pipefail|errexit|nounset) )+", " ".join([*arguments, ""])
    )
    plain = strict_mode and not any(" " in argument for argument in arguments)
    return Use((), [] if plain else [" ".join(arguments) or "no arguments"])


READERS: dict[str, Reader] = {
    **dict.fromkeys(ANY_ARGUMENTS, lambda arguments, cwd: Use()),
    **dict.fromkeys(PRINT_FILES, _unless()),
    **dict.fromkeys(MEASURE_FILES, _measure),
    **dict.fromkeys(("grep", "egrep", "fgrep"), searches.grep),
    "rg": searches.rg,
    "diff": searches.diff,
    "git": git,
    "sort": _unless("-o -T --output --temporary-directory --compress-program --files0-from", valued="ktS"),
    "file": _unless("-C -z -Z --compile --uncompress", valued="mfFeP"),
    "tree": _unless("-o -R"),
    "strings": _strings,
    "find": _find,
    "sed": _sed,
    "awk": _awk,
    "jq": _jq,
    "uniq": _uniq,
    "date": _date,
    "hostname": _hostname,
    "ps": _ps,
    "printf": _printf,
    "test": _test,
    "[": _test,
    "[[": _double_bracket,
    "set": _set,
}
