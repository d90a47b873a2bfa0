"""Gathers the licences of the bundled libraries, and of every header that the compiler has read."""

import importlib.metadata
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from manylinux.programs import PackagingError, run

# The platform, whose headers and start-up code put no terms on a program.
_PLATFORM_SOURCE = re.compile(r"glibc|linux|gcc-\d+|llvm-toolchain-\d+|python3\.\d+")
_PYTHON_HEADER = re.compile(r"/include/python3\.\d+t?/")
_INTRODUCTION = """\
This wheel holds code of the projects below. Each has a folder here with its licence.
For a Debian package, `apt-get source NAME=VERSION` fetches the source. In the libraries whose names have
"-cuelight", the names of the files and symbols, the search path and a symbol version have been changed.

"""


@dataclass
class Project:
    version: str
    texts: dict[str, str] = field(default_factory=dict)  # By file name.
    libraries: list[str] = field(default_factory=list)


def headers_read(build: Path, source: Path) -> set[Path]:
    """Those from outside the project. The CUDA module adds only NVIDIA's, which are the user's to install."""
    names = set()
    for record in run("ninja", "-C", build, "-t", "deps").split("\n\n"):
        if not record.startswith("devices/cuda/module/"):
            names |= {line.strip() for line in record.splitlines()[1:]}
    paths = {(build / name).resolve() for name in names}
    return {path for path in paths if "site-packages" in path.parts or not path.is_relative_to(source)}


def _debian_owners(files: Iterable[Path]) -> dict[Path, str]:
    # dpkg may know a file by its path from before /lib became a link to /usr/lib.
    spellings = {spelling: file for file in files for spelling in (str(file), str(file).removeprefix("/usr"))}
    # It fails if any spelling is unknown.
    found = subprocess.run(["dpkg-query", "-S", *spellings], capture_output=True, text=True, check=False)
    lines = re.findall(r"^([^\s,]+)(?:, \S+)*: (/.*)$", found.stdout, re.M)
    owners = {spellings[path]: package for package, path in lines if path in spellings}
    if unknown := sorted(map(str, set(spellings.values()) - owners.keys())):
        raise PackagingError(f"found no licence for {', '.join(unknown)}, which no Debian package holds")
    return owners


def _debian_texts(package: str) -> dict[str, str]:
    notice = Path("/usr/share/doc") / package.partition(":")[0] / "copyright"
    if not notice.is_file():
        raise PackagingError(f"found no licence for {package}: there is no {notice}")
    texts = {notice.name: notice.read_text()}
    # Debian keeps the long licences once, and refers to them.
    for name in re.findall(r"/usr/share/common-licenses/([\w.+-]*\w)", texts[notice.name]):
        texts[name] = Path("/usr/share/common-licenses", name).read_text()
    return texts


def _debian_projects(libraries: Mapping[str, Path], headers: Iterable[Path]) -> dict[str, Project]:
    copies = {path.resolve(): name for name, path in libraries.items()}
    owners = _debian_owners([*copies, *headers])
    projects: dict[str, Project] = {}
    for package in sorted(set(owners.values())):
        name, version = run("dpkg-query", "-Wf", "${source:Package} ${source:Version}", package).split()
        bundled = [copy for path, copy in copies.items() if owners[path] == package]
        if bundled or not _PLATFORM_SOURCE.fullmatch(name):
            project = projects.setdefault(name, Project(version))
            project.texts |= _debian_texts(package)
            project.libraries += bundled
    return projects


def _python_projects(headers: Iterable[Path]) -> dict[str, Project]:
    projects = {}
    for header in sorted(headers):
        depth = header.parts.index("site-packages") + 1
        site, name = Path(*header.parts[:depth]), header.parts[depth]
        if name not in projects:
            projects[name] = _python_project(site, name)
        # nanobind carries this library, whose licence is only in its headers.
        if header.name == "robin_map.h":
            projects[name].texts["robin_map"] = header.read_text().partition("*/")[0] + "*/\n"
    return projects


def _python_project(site: Path, name: str) -> Project:
    for package in importlib.metadata.distributions(name=name, path=[str(site)]):
        # Those in deeper folders are for the package's own binaries.
        files = [file for file in package.files or () if file.parent.name == "licenses"]
        if files:
            return Project(package.version, {file.name: file.read_text() for file in files})
    raise PackagingError(f"found no licence for {name} in {site}")


def write_licences(folder: Path, libraries: Mapping[str, Path], headers: set[Path]) -> None:
    """`libraries` has the name of each copy, with the build host's file."""
    from_pip = {header for header in headers if "site-packages" in header.parts}
    from_debian = {header for header in headers - from_pip if not _PYTHON_HEADER.search(str(header))}
    origins = {"Debian": _debian_projects(libraries, from_debian), "PyPI": _python_projects(from_pip)}
    index = _INTRODUCTION
    for origin, projects in origins.items():
        for name, project in sorted(projects.items()):
            (folder / name).mkdir(parents=True)
            for file, text in project.texts.items():
                (folder / name / file).write_text(text)
            holds = " ".join(sorted(project.libraries)) or "compiled in"
            index += f"{name} {project.version} ({origin}): {holds}\n"
    (folder / "README").write_text(index)
