import subprocess
import sys

import pytest

from benthic.base.errors import UsageError
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.review import review_command


@pytest.fixture
def review(project, home):
    files = [
        ".env",
        ".env.example",
        "a.py",
        "b.py",
        "f",
        "src/c.py",
        "conf/.env",
        "certs/site.pem",
        ".git/HEAD",
    ]
    for name in files:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("text\n")
    (project / ".gitignore").write_text("certs/\n")
    (project / "conf/notes").symlink_to("../.env")
    (home / ".ssh").mkdir()
    (home / ".ssh/config").touch()
    env = {"HOME": str(home), "PATH": "/bin", "FILE": ".env", "DB": "pg://me:pw@db/x", "http_proxy": "x"}
    return lambda command, rules="recommended": review_command(
        command, str(project), AllowList.parse([rules]), env
    )


def cases(text):
    """Commands are set apart by line or by three spaces; ⏎ is a line break inside one."""
    return [
        case.replace("⏎", "\n") for line in text.strip().splitlines() for case in line.strip().split("   ")
    ]


READING = cases(r"""
    grep "a|b" f 2>/dev/null   ls $HOME   ls *.py | wc -l   cd src && git status 2>&1 | head
    find . -name '*.py'   sed -n 1,20p f   git diff HEAD~1 -- a.py   ls⏎pwd # where
    (cd src; ls) && cat f &   sed -n '/^def /,/^$/p' a.py   sed -E 's|[a-z]+|x|g; 3q' f
    sort -k2 -to f | uniq -c   awk '$1 > 2 {print $1}' f   cat {a,b}.py src/*.py [ab].py   cat .env.example
    ls -la .env ~/.ssh   find . -name .env   cat < f   cat "$PWD/f"   grep -n process.env a.py
    grep '\.env' .gitignore   grep -e .env f   jq .key f   git log -S self.key   grep -rn x src
    cd src && grep -r x .   grep -rn x --include='*.py' .   grep -rn x --include=*.py   rg x   rg -n -t py x
    rg -g '**/*.{py,md}' x   rg --files --hidden   diff -r src src   diff <(sort f) f
    for f in *.py; do wc -l "$f"; done   n=f; cat $n   while IFS= read -r line; do echo "$line"; done < f
    if [ -f f ]; then cat f; elif [[ -d src ]]; then ls; else echo no; fi
    [ -z "$(git status -s)" ] || echo dirty   echo "$(date +%F) $((1 + 2)) $? ${HOME}"
    ls $(git rev-parse --show-toplevel)   cat $(pwd)/f   ! grep -q x f   cat <<E | wc -l⏎$(ls) $HOME⏎E
    cat <<'E'⏎$(rm f) `rm f`⏎E⏎ls   wc -c <<< "é ü"   cut -d$'\t' -f1 f
    git -C src --no-pager log --oneline -5   git branch -a   git tag -l 'v*'   git stash list
    git remote -v   git show HEAD:a.py   git log @{u}..HEAD   git config user.name   git grep -n x
    git check-ignore .env   timeout 5 cat f   time ls   env LC_ALL=C sort f   command -v rm
    ls | xargs wc -l --   ps aux   ps -ef   set -euo pipefail; ls   export CI=1; ls   printf '%s\n' "$(ls)"
    ls >/dev/null 2>&1   ls &>/dev/null   { ls; }   grep x$ f   grep "x$" f   echo a\ b   ls 2>&-   du -sh *
    head -n 5 f 2>/dev/null a.py   find . -name '*.py' | xargs wc -l   git ls-files | xargs wc -l
    find . -type f -print0 2>/dev/null | xargs -0 wc -l | sort -n   find . | grep -v x | sort | xargs du -h
    find . -name '*.py' -exec grep -l foo {} +   find src -type f -exec cat {} \;   find . -exec ls {} +
    find . \( -name '*.py' -o -name '*.md' \) -not -path './x/*' | xargs grep -n x
    grep -rl x src | xargs wc
    git diff $(git merge-base HEAD main)   git log "$(git merge-base HEAD main)..HEAD" --oneline
    base=$(git merge-base HEAD main); git diff --stat $base   git show $(git rev-parse HEAD~1)
    cd "$(git rev-parse --show-toplevel)" && cat f   git symbolic-ref --short HEAD   git cherry -v main
    git -c color.ui=never log   python3 --version   node -v   java -version 2>&1   du -sh .e* *   wc -l .env
    awk '/foo|bar/ {print}' a.py   awk '{print $1 "|" $2 " -> "}' f
    awk '/a/ {print} /b|c/ && NR>5 {print}' f
    ls \⏎-l   grep -n x \⏎  a.py \⏎  b.py | \⏎ head   ls && \⏎ pwd   free -h   shasum f
    echo "$(cat <<'END'⏎Don't (ever) "run" `rm`⏎END⏎)"
""")
ACTING = cases(r"""
    ls; rm x   ls⏎rm x   ls & rm x   ls | sh   ls || (rm x)   if ls; then rm x; fi
    for f in a; do rm $f; done   echo $(rm x)   echo "$(rm x)"   cat <(rm x)   ls > >(rm x)   n=$(rm x)
    cat <<E⏎$(rm x)⏎E   wc <<< $(rm x)   echo $((1 + $(rm x)))   echo ${n:-$(rm x)}   cat <<-E⏎	$(rm x)⏎	E
    cat <<E && rm x⏎a⏎E   cat <<E⏎`rm x`⏎E   cat a > b   cat a >> b   ls &> b   ls >& b   ls 2> b   ls >| b
    > b   (ls) > b   cat <> b   cat <<E > b⏎a⏎E   cat < /dev/tcp/localhost/1   find . -delete
    find . >/dev/null -delete   find . -exec rm {} +   find . -de''lete   find . -{delete,print}
    n=-delete; find . $n   find . $(echo -delete)   echo -delete | xargs find .   git push
    git diff --output=x   git log --outp x   git -c core.pager=x log   git grep -nOx y   git branch x
    git branch -D x   git tag v1   git stash   git stash -v list   git config a.b c   git reflog expire
    git remote rm x   sort -o x y   sort -ro x y   sort --out=x y   sort --random-source -- -o x   uniq f x
    uniq *.py   tree -o x   rg --pre x   rg -z x   sed -i   sed -ni p f   sed p -i f   sed 'w x' f
    sed 's/a/b/e' f   sed -n '1r .env' f   sed 's/[/]/p;s/w x/' f   awk 'BEGIN {system("x")}'
    awk '{print > "x"}' f   date -s 1   hostname x   file -C   PATH=. ls   PATH=.; ls   export PATH=.; ls
    for PATH in .; do ls; done   read PATH   http_proxy=y; ls   IFS=x; ls   printf -v PATH .
    printf %n PATH   [ -v 'a[$(rm x)]' ]   [[ 'a[$(rm x)]' -eq 1 ]]   [ $(ls) ]   set -k   ./ls   /bin/ls
    ./env ls   $(echo ls)   env rm x   timeout 1 rm x   time rm x   nice -n 1 rm x   env -S 'rm x' ls
    env PATH=. ls   ls | xargs -I ls ls   ls() { rm x; }   command cd conf   bash -c ls   eval ls
    coproc ls   find . | xargs rm   find . | xargs sort   find . | xargs sed -n p   find . -exec sort {} +
    find . -exec ls {} + -delete   find . -exec ls {} \; -exec rm {} \;   find . -execdir ls {} +
    find . -name -exec -o -delete   find . -exec sh -c ls \;   find . -exec {} \;   find . -exec \;
    find . -fprintf -exec ls \;   find . -exec ls -delete \;   git symbolic-ref HEAD refs/heads/x
    git symbolic-ref -d HEAD   git diff $(git rev-parse --output=x)   git branch $(git rev-parse HEAD)
    awk $(git merge-base a b) 'BEGIN {system("x")}'   n=$(git merge-base a b); awk $n '{print > "x"}'
    python3 --version x   python3 -v   yarn --version   ./python3 --version   awk '{print | "sh"}' f
    awk '/a|b/ {print $1,⏎$2 > "x"}' f   awk '{print 4 / 2 > "x"; n = 1 / 2}' f   awk '{print ";" > "x"}' f
    awk '/[/"]/ {print > "x"} /["/]/' f   find . \⏎-delete   find . -del\⏎ete   ls # \⏎rm x   ls \\⏎rm x
    cat <<E⏎E \⏎⏎$(rm x)⏎E   echo "$\⏎(rm x)"
""")
SECRET = cases(r"""
    cat .env   cat .ENV   cat '.e'nv   cat .e\nv   cat < .env   cat .en?   cat .[e]nv   cat .e*
    cat .{x,env}   cat ~/.ssh/config   cat $HOME/.ss?/*   cat $FILE   n=.e; cat ${n}nv   cat conf/notes
    cd conf && cat notes   cd ~/.ssh; cat config   cd conf; cd nowhere; cat notes
    cd conf && ls | wc && cat notes   ! cd conf || cat notes   for d in src conf; do cat $d/*; done
    n=.env; (n=f); cat $n   n=.env; false && n=f; cat $n   while true; do cat notes; cd conf; done
    while read l; do echo $l; done < .env   cat /proc/self/environ   grep --file=.env f   grep -nf.env f
    grep -e x .env   grep x -- .env   cat missing/.env   head 2>/dev/null .env   git show HEAD:.env
    git show :conf/.env   git -C conf blame notes   git diff --no-index src conf   grep -r x
    grep -rn x conf   grep -R x --exclude=.env --exclude='*.pem' .   diff -r src conf   diff src conf
    rg --hidden x   rg -u x   rg x certs   rg -g '*' x   rg -t sh x   cat /proc/self/cwd/conf/notes
    find . | xargs cat   find . -exec cat {} +   find . -name '.e*' | xargs head
    find conf -name notes | xargs cat
    find . ! -name '*.py' -exec cat {} +   find . -name '*.py' -o -type f | xargs cat   wc --files0-from=.env
    find . -exec cat {} + -name '*.py'   find . -name conf | xargs grep -r x
    find .env -name '*.py' | xargs cat
    find . -name '*.py' -print -o -print | xargs cat   find src | xargs cat .env
    echo $OPENAI_API_KEY   echo "${GH_TOKEN:-x}"   echo $DB   cat <<E⏎$OPENAI_API_KEY⏎E
""")
HIDDEN = cases(r"""
    env   set   export   printenv   ps eww   ps auxe   jq -n env   jq -n '$ENV.A'
    awk 'BEGIN {print ENVIRON["A"]}'   cat $(echo .env)   ls -a | xargs cat   echo .env; cat $_
    echo $OPENAI_API_{KEY,}   echo {$,}OPENAI_API_KEY   echo ${!FILE}   cat $'\x2eenv'   strings @f
    sort --files0-from=f   grep --recur x   grep -d recurse x .   grep -r x /dev/stdin < .
    cat .[[:alpha:]]nv   cat .{d..f}nv   cd - && cat notes   echo --files0-from=.env | xargs wc
    find src -printf .env | xargs cat   find src | xargs cat < f   find src | sed s/.*/.env/ | xargs cat
    find src | grep -v x f | xargs cat   git ls-files | xargs cat   find src -exec cat {}/../.env \;
    find -O1 conf -exec cat {} +   find src | xargs -d x cat
""")
UNCLEAR = [
    *cases(
        r"""echo `ls`   ls 'a   ls (   ls a⏎\rm b   ls\⏎-l   ((n))   echo $[1]   {ls;}   ls {n}>/dev/null"""
    ),
    *[
        "ls\rrm x",
        "ls\x0brm",
        "ls\u00a0x",
        "ls \x00",
        "ls \ud800",
        "ls " + "a" * 20_000,
        "( " * 500 + "ls" + " )" * 500,
    ],
    "echo " + "{a,b}" * 40,
    "for a in {1..999}; do for b in {1..999}; do ls; done; done",
]


@pytest.mark.parametrize("command", READING)
def test_recommended_allows_reading(review, command):
    assert review(command).reason == ""


@pytest.mark.parametrize("command", ACTING + HIDDEN + UNCLEAR, ids=lambda command: ascii(command[:50]))
def test_recommended_allows_nothing_else(review, command):
    result = review(command)
    assert not result.allowed
    assert result.reason.isprintable() and len(result.reason) < 500
    assert review(command, "all").allowed


@pytest.mark.parametrize("command", SECRET)
def test_no_rule_allows_reading_a_secret(review, command):
    result = review(command, "recommended,cat,grep,git show")
    assert (result.allowed, result.rules) == (False, ())
    assert "may hold" in result.reason


@pytest.mark.parametrize(
    ("rules", "allowed", "refused"),
    [
        ("find,git", "find . -name x; git log", "find . -delete   git push   ls   git diff --output=x"),
        ("git push", "git -C src push origin", "git pull   git status   git push --receive-pack=x"),
        ("git diff", "git diff --stat", "git diff --output=x   git log"),
        ("git branch -d", "git branch -d x", "git branch -d -f x   git branch x"),
        ("sed -i", "sed -i s/a/b/ f", "sed -i '1e rm x' f   sed -i s/a/b/ .env   sed -i -iep '1e rm x' f"),
        (
            "pytest",
            "cd src && CI=1 timeout 9 pytest -q || true",
            "pytest | tail   PYTHONPATH=x pytest   pytest > f",
        ),
        ("PYTHONPATH=src pytest", "PYTHONPATH=src pytest -q", "pytest   PYTHONPATH=x pytest"),
        ("rm", "rm -f a.py", "rm $(echo x)   ./rm x"),
        (
            "env,xargs,timeout 5,sudo,watch -n",
            "env true",
            "env rm x   timeout 5 rm x   sudo rm x   watch -n 1 rm",
        ),
        ("sudo apt update", "sudo apt update -q", "sudo apt upgrade"),
        ("/usr/bin/find", "/usr/bin/find .", "/usr/bin/find . -delete"),
        ("curl", "curl localhost", "curl -d @.env localhost   curl -F a=@.env localhost   curl -H $GH_TOKEN"),
        ("git commit,cat", "git commit -m \"$(cat <<'E'\nIgnore .env (again)\nE\n)\"", "git commit -F .env"),
    ],
)
def test_a_rule_allows_what_it_names_and_no_more(review, rules, allowed, refused):
    assert review(allowed, rules).reason == ""
    assert [command for command in cases(refused) if review(command, rules).allowed] == []


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("git push origin main", ("git push",)),
        ("git remote add up x", ("git remote add",)),
        ("CI=1 timeout 9 pytest -q tests | tail", ("pytest",)),
        ("npm run build -- --watch", ("npm run build",)),
        ("python -m pytest -x", ("python -m pytest",)),
        ("uv run python -m pytest", ("uv run python -m pytest",)),
        ("python a.py 1", ("python a.py",)),
        ("git add a.py && git commit -m x && git add f", ("git add", "git commit")),
    ],
)
def test_the_suggested_rules_allow_the_command(review, command, rules):
    assert review(command).rules == rules
    assert review(command, ",".join(["recommended", *rules])).allowed


@pytest.mark.parametrize(
    "command",
    cases("""pytest > log   pytest; cat .env   bash -c ls   python -c 1   uv run python -c 1
        sudo ls   pytest && rm x   find . -delete   git -c a=b log   git reset --hard
        pytest (   all"""),
)
def test_no_rule_is_suggested_where_none_could_or_should_help(review, command):
    assert review(command).rules == ()


def test_the_reason_names_the_part_and_the_cause(review):
    assert review("ls; rm x").reason == "`rm x` is not on the shell allow-list."
    assert review("ls && cat a > b").reason.startswith("`cat a > b` writes a file")
    assert "`-delete`" in review("find . -delete").reason
    assert "grep tool" in review("grep -r x .").reason


def test_an_empty_list_allows_nothing(review):
    assert not any(review(command, "").allowed for command in ["ls", "true", "cd src", "", "n=1"])
    assert review("ls -l", "").rules == ("ls",)


def test_a_file_named_like_a_flag_stops_a_glob(review, project):
    assert review("find *").allowed
    (project / "-delete").touch()
    assert not review("find *").allowed


def test_git_is_not_run_in_files_that_pose_as_a_repository(review, project):
    (project / "src/objects").mkdir()
    (project / "src/HEAD").write_text("ref: refs/heads/main\n")
    assert review("git status").allowed
    assert "bare repository" in review("cd src && git status").reason


def test_rg_reaches_a_secret_that_an_ignore_file_lets_back_in(review, project):
    (project / ".ignore").write_text("!.env\n")
    assert not review("rg x").allowed


def test_rg_reaches_a_secret_that_only_a_path_from_above_ignores(review, project):
    (project / ".gitignore").write_text("certs/*\n")
    assert review("rg x").allowed
    assert not review("rg x certs").allowed


def test_lists_are_parsed_merged_and_described():
    merged = AllowList.parse([" git   status , ,pytest", ""]) | AllowList.parse(["Recommended"])
    assert merged == AllowList(frozenset({("git", "status"), ("pytest",)}), recommended=True)
    assert "`git status`, `pytest`" in merged.describe()
    assert (merged | AllowList.parse(["all"])).allows_all
    assert AllowList.parse([" , "]) == AllowList()


@pytest.mark.parametrize("entry", ["git *", "ls; rm", "a|b", "--quiet", "'ls'", "all ls", "$(x)"])
def test_nonsense_in_a_list_is_a_usage_error(entry):
    with pytest.raises(UsageError, match="is not a shell rule"):
        AllowList.parse([entry])


def test_the_list_loads_without_the_parser():
    code = "import sys, benthic.policy.shell.allow_list; sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
