"""Everything that the rules can look at."""

import re
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from migrate.diagnosis.findings import Finding
from migrate.diagnosis.log import Log
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.ps_entries import PsUses, read_lookups
from migrate.diagnosis.releases import release_of
from migrate.diagnosis.server import LiveServer
from migrate.diagnosis.statistics import Statistics, logged_statistics
from migrate.repository.versions import Version


@dataclass
class Case:
    """Whatever wasn't given is empty, so a rule needn't ask what was."""

    log: Log
    """With the reasons that the server gives for its failures."""
    cores: int
    repository: Path | None = None
    on_disk: dict[str, ExaminedModel] = field(default_factory=dict)
    ps_file: Path | None = None
    server: LiveServer | None = None
    found: list[Finding] = field(default_factory=list)
    """By the rules that have run so far."""
    explained: set[str] = field(default_factory=set)
    """Every quote from the log that they gave as evidence, with those of repeats."""
    has_failure: bool = False
    """Whether one of those shows an error, even one that the log goes on to mend."""

    @property
    def live(self) -> dict[str, ExaminedModel]:
        return self.server.models if self.server else {}

    @cached_property
    def models(self) -> list[ExaminedModel]:
        """Those with a configuration to judge: the repository's, or else the server's."""
        return [model for model in (self.on_disk or self.live).values() if not (model.is_stray or model.config_error)]

    @cached_property
    def converted(self) -> list[tuple[ExaminedModel, Version]]:
        return [(model, version) for model in self.models for version in model.converted]

    @cached_property
    def steps(self) -> set[str]:
        return {step for model in self.models for step in model.steps}

    @cached_property
    def lookups(self) -> PsUses:
        return read_lookups(self.ps_file, self.on_disk) if self.ps_file else PsUses()

    @cached_property
    def statistics(self) -> dict[str | None, Statistics]:
        statistics = logged_statistics(self.log)
        statistics.update(self.server.statistics.items() if self.server else ())
        return statistics

    @cached_property
    def release(self) -> str | None:
        """The server's, such as 24.06."""
        if self.server:
            return release_of(self.server.version)
        hit = self.log.first(r"server_version \| (?P<version>\d+\.\d+\.\d+)")
        return release_of(hit.word("version")) if hit else None

    @cached_property
    def is_on_the_server(self) -> bool:
        """Whether this machine's TensorRT and GPU are the ones that would serve."""
        return self.server is None and not self.log.messages and shutil.which("tritonserver") is not None

    @cached_property
    def logged_devices(self) -> dict[str, set[str]]:
        """CPU, GPU or MODEL for the instances of each model."""
        devices: dict[str, set[str]] = {}
        pattern = r"modelinstanceinitialize: (?P<instance>[^\n(]{1,200}) \((?P<kind>cpu|gpu|model) device"
        for hit in self.log.find(pattern, most=2000):
            instance = hit.word("instance")
            # Triton names an instance MODEL_GROUP or MODEL_GROUP_COPY.
            names = [re.sub(r"_\d+$", "", instance), re.sub(r"(_\d+){1,2}$", "", instance)]
            name = next((name for name in names if name in self.on_disk), names[-1])
            devices.setdefault(name, set()).add(hit.word("kind").upper())
        return devices

    def has_error(self, model: str | None) -> bool:
        return any(finding.model == model and finding.severity == "error" for finding in self.found)
