import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def test_node_postgres() -> None:
    subprocess.run(["node", HERE / "node_postgres.cjs"], check=True, timeout=120)


def test_jdbc(endless: str) -> None:
    command = ["java", "--class-path", "/usr/share/java/postgresql.jar", HERE / "Jdbc.java", endless]
    subprocess.run(command, check=True, timeout=120)
