import os
import random
import re
import subprocess
import unicodedata

import pytest

from farspan.contexts import pack, reading
from farspan.errors import FarspanError
from pdfs import pdf

KOREAN = "# 회의록\n배포는 금요일에 합니다.\n"


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def names(packed):
    return [document.path for document in packed.documents]


def reasons(packed):
    return {item.path: item.reason for item in packed.left_out}


def test_the_text_does_not_depend_on_how_the_files_are_named(tmp_path, monkeypatch):
    write(tmp_path, {"b/y.py": "y\n", "a/x.py": "x", "a.txt": ""})
    monkeypatch.chdir(tmp_path)
    assert pack(tmp_path).text == pack(["b", "a/x.py", "./a.txt", "a/"]).text
    assert pack(".").text == (
        'Contents (3 files):\n"a/x.py"\n"a.txt"\n"b/y.py"\n\n'
        '<file-7c1e path="a/x.py">\nx\n</file-7c1e>\n'
        '<file-7c1e path="a.txt">\n</file-7c1e>\n'
        '<file-7c1e path="b/y.py">\ny\n</file-7c1e>\n'
    )


def test_an_edit_leaves_all_before_it_the_same(tmp_path):
    before = pack(write(tmp_path, {"a.py": "a = 1\n", "z.py": "z = 1\n"})).text
    after = pack(write(tmp_path, {"z.py": "z = 2\nmore = 3\n"})).text
    assert before.partition("z = ")[0] == after.partition("z = ")[0]


def test_neither_content_nor_a_name_can_forge_a_boundary(tmp_path):
    write(tmp_path, {"a.py": "real\n", 'b">\n<file-7c1e path="c': "x\n"})
    for _ in range(3):
        packed = pack(write(tmp_path, {"forged.txt": pack(tmp_path).text}))
        assert len(re.findall(f"</?{packed.tag}", packed.text)) == 2 * 3


@pytest.mark.parametrize(
    "saved",
    [
        KOREAN.encode("utf-8-sig"),
        KOREAN.encode("utf-16"),
        KOREAN.replace("\n", "\r\n").encode(),
        KOREAN.replace("\n", "\r").encode(),
        KOREAN.rstrip().encode(),
        f"{KOREAN}\n  \n".encode(),
        unicodedata.normalize("NFD", KOREAN).encode(),
    ],
)
def test_files_as_people_save_them_pack_like_clean_ones(tmp_path, saved):
    clean = write(tmp_path / "clean", {"문서/회의록.md": KOREAN})
    other = write(tmp_path / "other", {unicodedata.normalize("NFD", "문서/회의록.md"): saved})
    assert pack(other).text == pack(clean).text
    assert KOREAN in pack(other).text


def test_another_encoding_is_named_and_can_be_given(tmp_path):
    write(tmp_path, {"old.txt": KOREAN.encode("cp949"), "app.log": b"fine\n" * 50 + b"\xff\0\n"})
    packed = pack(tmp_path)
    assert names(packed) == ["app.log"]
    assert all("--encoding" in reasons(packed)[name] for name in ("old.txt", "app.log"))
    assert pack(tmp_path / "old.txt", encoding="euc-kr").documents[0].text == KOREAN
    with pytest.raises(FarspanError, match="unknown encoding 'klingon'"):
        pack(tmp_path, encoding="klingon")


def test_ignore_rules_agree_with_git(tmp_path):
    files = "a.log keep.log build/x src/build src/a.tmp src/b.log src/deep/c.py src/gen/d.py top"
    files += " src/top docs/x/y.md docs/z.md 임시/a.txt local.txt #note src/keep/e.log"
    write(tmp_path, dict.fromkeys(files.split(), "x"))
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    rules = (
        "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n/top\r\ndocs/**/y.md\r\n임시/\r\n\\#note\r\n!\r\n"
    )
    inner = "*.tmp\n!b.log\n/gen\n!keep/\n"
    write(tmp_path, {".gitignore": rules, "src/.gitignore": inner, ".git/info/exclude": "local*"})
    for folder in (tmp_path, tmp_path / "src"):
        listed = subprocess.check_output(
            ["git", "ls-files", "-oz", "--exclude-standard"], cwd=folder
        )
        assert sorted(names(pack(folder))) == sorted(listed.decode().split("\0")[:-1])
    assert reasons(pack(tmp_path))["build/"] == "in .gitignore"
    assert "a.log" in names(pack(tmp_path, gitignore=False))
    assert "a.log" in names(pack([tmp_path, tmp_path / "a.log"]))
    assert names(pack(tmp_path / "build")) == ["x"]
    assert reasons(pack(tmp_path, exclude=["*.md"]))["docs/z.md"] == "excluded"


def test_random_ignore_rules_agree_with_git(tmp_path):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/b/"]
    write(tmp_path, {folder + name: "." for folder in folders for name in ("x.c", "y.h", "z")})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    rng, steps = random.Random(0), ["a", "b", "*", "**", "*.c", "z", "?.h", "[ab]"]

    def rule():
        path = "/".join(rng.sample(steps, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "!"]) + rng.choice(["", "", "/"]) + path + rng.choice(["", "", "/"])

    for _ in range(150):
        rules = {f"{x}.gitignore": "\n".join(rule() for _ in range(4)) for x in ("", "a/")}
        command = ["git", "-C", write(tmp_path, rules), "ls-files", "-o", "--exclude-standard"]
        listed = subprocess.check_output(command, text=True).split()
        assert sorted(names(pack(tmp_path))) == sorted(listed), rules


def test_secrets_binaries_and_links_are_left_out_and_listed(tmp_path):
    key = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'hunter2' * 10}\n"
    secret = dict.fromkeys([".env", "app/.env.local", "tls.PEM", ".ssh/config"], "hunter2")
    others = {"deploy.txt": key, "logo.png": b"\x89PNG\0", ".env.example": "KEY=", "a.py": "a"}
    folder = write(tmp_path / "project", secret | others)
    write(tmp_path, {"outside/private.txt": "hunter2"})
    (folder / "out").symlink_to(tmp_path / "outside")
    (folder / "innocent.txt").symlink_to(".env")
    os.mkfifo(folder / "pipe")
    packed = pack(folder)
    assert names(packed) == [".env.example", "a.py"]
    assert reasons(packed) == {
        **dict.fromkeys([".env", "app/.env.local", "tls.PEM", ".ssh/"], "secret"),
        **dict.fromkeys(["out", "innocent.txt"], "a link"),
        "deploy.txt": "holds a private key",
        "logo.png": "binary",
        "pipe": "not a regular file",
    }
    named = [folder / name for name in (".env", "innocent.txt", ".ssh/config")]
    assert "hunter2" not in pack(named).text
    assert pack(folder, secrets=True).text.count("hunter2") == 14


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_BYTES", 10_000)
    packed = pack([write(tmp_path, {"big.log": "x" * 10_001}), "/proc/self/mem"])
    assert [item.reason.split(":")[0] for item in packed.left_out] == [
        "unreadable",
        "over the limit of 256 MiB",
    ]
    assert packed.text.count("Not read: ") == 2
    with pytest.raises(FarspanError, match=r"missing\.py': No such file"):
        pack(tmp_path / "missing.py")


def test_pdfs_keep_their_pages_and_name_what_has_no_text(tmp_path):
    files = {"a.pdf": pdf("Rent is due.", "", "No pets."), "scan.pdf": pdf(""), "torn.pdf": "%PDF-"}
    packed = pack(write(tmp_path, files))
    (document,) = packed.documents
    assert document.text == "[page 1]\nRent is due.\n[page 3]\nNo pets.\n"
    (excerpt,) = document.excerpts([(document.text.index("No"), len(document.text))])
    assert str(excerpt.source) == "a.pdf (page 3)"
    assert [reason[:14] for reason in reasons(packed).values()] == [
        "no text on pag",
        "a PDF with no ",
        "unreadable PDF",
    ]


def test_stripping_takes_comments_and_blank_lines_and_nothing_else(tmp_path):
    files = {
        "a.py": '#!/bin/python\n# why\n\nurl = "x#y"  # note\ntext = """\n\n# kept\n"""\n',
        "b.c": '#include <a.h>\n/* one\n two */\n\nint/**/x; // end\nchar *s = "//";\n',
        "c.md": "# Title\n\nText\n",
    }
    python, c, markdown = pack(write(tmp_path, files), strip=True).documents
    assert python.text == '#!/bin/python\nurl = "x#y"\ntext = """\n\n# kept\n"""\n'
    assert c.text == '#include <a.h>\nint x;\nchar *s = "//";\n'
    assert markdown.text == "# Title\nText\n"
    (excerpt,) = c.excerpts([(c.text.index("int"), len(c.text))])
    assert excerpt.source.place == "lines 5-6"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.py", 'x = f"{d["#"]}"\n'),
        ("a.py", "x = '\\'#' + r\"\\\"#\" + '''a'\n\n#'''\n"),
        ("a.c", "#define URL \"http://host/*\"\n#if 0x1 < V\nint n = 1'000 / '\"';\n#endif\n"),
        ("A.C", "#error can't\n"),
        ("a.cxx", '#define URL "http://host"\n'),
        ("a.cpp", 'auto s = R"x(a )" // b\n\n)x";\n'),
        ("A.GO", "var s = `a // b\n\n/* c */`\n"),
        ("a.java", 'String s = """\n\n  // a " b\n  """;\n'),
        ("a.js", "f(/[/]\\/*/, a / b, `//${c}\n\n`);\n"),
        ("a.js", "if (a) { b(`${c ? `//` : d}`); }\n"),
        ("a.ts", "let a = b! / c + '/'; let d = '//';\n"),
    ],
)
def test_stripping_keeps_code_that_looks_like_a_comment(tmp_path, name, code):
    remark = "# it's so\n" if name.endswith(".py") else "// it's so\n"
    (document,) = pack(write(tmp_path, {name: f"{remark}{code}\n{remark}"}), strip=True).documents
    assert document.text == code
