"""A strict YAML parser for settings, with limits on size and depth."""

from collections import Counter
from typing import Any

import yaml

from serwed_jax.errors import SerwedError, summarise_error

MAX_CONFIG_BYTES = 100_000
MAX_CONFIG_DEPTH = 4


class _Loader(yaml.SafeLoader):
    """Rejects duplicate keys, and leaves numbers to pydantic: YAML 1.1 would read 010 as 8."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"{Counter(keys).most_common(1)[0][0]} is set twice")
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_scalar)  # type: ignore[type-var]


def parse_yaml(content: str | bytes, source: str) -> Any:
    if len(content) > MAX_CONFIG_BYTES:
        raise SerwedError(f"{source} is over the limit of {MAX_CONFIG_BYTES // 1000} kB for settings.")
    try:
        depth = 0
        for event in yaml.parse(content, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_CONFIG_DEPTH:
                raise yaml.YAMLError(f"it nests deeper than the limit of {MAX_CONFIG_DEPTH}")
            if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
                raise yaml.YAMLError("aliases and tags are not read; write the value out")
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SerwedError(f"{source}{line} is not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError:
        raise SerwedError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise SerwedError(f"Cannot use {source}: {summarise_error(error)}.") from None
