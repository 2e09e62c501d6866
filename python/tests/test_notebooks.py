from pathlib import Path

import nbclient
import nbformat

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_notebook_goes_from_a_frame_to_a_plot_of_calibrated_intervals(tmp_path):
    notebook = nbformat.read(EXAMPLES / "intervals.ipynb", as_version=4)
    # Whether a 90% interval holds the truth is chance in any one sample. One of twice its width should.
    check = """
assert calibrated.calibration == "sample"
widths = intervals.angry_high - intervals.angry_low
assert ((intervals.angry - true_counts).abs() < widths).all()
assert ((guesses - true_counts).abs() > widths).any()"""
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.execute(notebook, cwd=str(tmp_path))
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("calibrated on a sample" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)
