"""Lets what GCC 12 has built run with GCC 11's libstdc++, which RHEL 9 and Amazon Linux 2023 have.

GCC 12 gave std::condition_variable::wait a new version, which differs only in that pthread_cancel may unwind
through it. No thread of cuelight's is cancelled, and every later libstdc++ keeps the old version.
"""

from pathlib import Path

from elftools.elf.elffile import ELFFile

_WAIT = "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"
_OLD, _NEW = "GLIBCXX_3.4.11", "GLIBCXX_3.4.30"


def accept_old_libstdcxx(path: Path) -> None:
    """Asks for the old version, unless the file needs the new one for anything else."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        needs = elf.get_section_by_name(".gnu.version_r")
        if needs is None:
            return
        versions = {version.name: version.entry for _, listed in needs.iter_versions() for version in listed}
        if _OLD not in versions or _NEW not in versions:
            return
        old, new = versions[_OLD], versions[_NEW]
        symbols = elf.get_section_by_name(".gnu.version").iter_symbols()
        if {symbol.name for symbol in symbols if symbol["ndx"] == new.vna_other} != {_WAIT}:
            return
        place = needs.data().index(elf.structs.Elf_Vernaux.build(new))
        new.vna_name, new.vna_hash = old.vna_name, old.vna_hash
        file.seek(needs["sh_offset"] + place)
        file.write(elf.structs.Elf_Vernaux.build(new))
