import os
import subprocess
from pathlib import Path

import psycopg

PROJECT = {
    "dbt_project.yml": "{name: coins, profile: coins, flags: {send_anonymous_usage_stats: false}}",
    "profiles.yml": """
coins:
  target: test
  outputs:
    test:
      type: postgres
      host: "{{ env_var('PGHOST') }}"
      port: "{{ env_var('PGPORT') | int }}"
      user: marginalia
      password: "{{ env_var('PGPASSWORD') }}"
      dbname: marginalia
      schema: public
""",
    "seeds/worth.csv": "name,cents\ndime,10\nnickel,5\npenny,1\n",
    "models/priced.sql": "SELECT id, cents FROM coin JOIN {{ ref('worth') }} USING (name)",
    "models/dear.sql": "SELECT id FROM {{ ref('priced') }} WHERE cents > 1",
    "models/likely.sql": "{{ config(materialized='table') }} SELECT name, probability FROM coin WHERE side = 'H'",
    "models/kept.sql": "{{ config(materialized='materialized_view') }} SELECT name FROM coin WHERE side = 'T'",
    "models/seen.sql": "{{ config(materialized='incremental', unique_key='id') }} SELECT * FROM {{ ref('priced') }}",
    "models/schema.yml": "{models: [{name: seen, columns: [{name: id, data_tests: [unique, not_null]}]}]}",
}


def test_a_project_builds_and_builds_again(tmp_path: Path) -> None:
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def dbt(*arguments: str) -> None:
        subprocess.run(["dbt", *arguments], cwd=tmp_path, env=os.environ | {"DO_NOT_TRACK": "1"}, check=True)

    with psycopg.connect(autocommit=True) as connection:
        dbt("build")
        connection.execute("INSERT INTO coin (id) VALUES (3)")
        dbt("build")
        counts = ", ".join(f"(SELECT count(*) FROM {model})" for model in ("dear", "likely", "kept", "seen"))
        assert connection.execute(f"SELECT {counts}").fetchone() == (2, 3, 3, 3)
