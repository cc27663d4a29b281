"""The registry of benchmarks. One new module in this directory adds a benchmark:

    @register_benchmark("my_name")
    def measure_something(directory: Path) -> Iterator[list[str]]:
        '''The title of the table.'''
        yield ["column", "seconds"]
        yield ["row", "1.0"]

`directory` is empty and is deleted afterwards. A module is imported only when one of its benchmarks runs.
"""

from pathlib import Path

from halocline.registry import Registry

BENCHMARKS = Registry("benchmark", str(Path(__file__).parent))
register_benchmark = BENCHMARKS.register
