import onnx
import pytest

import mir


@pytest.fixture
def exported(tmp_path):
    def export(graph, **options):
        path = tmp_path / "model.onnx"
        mir.save(graph, path, **options)
        onnx.checker.check_model(path, full_check=True)
        return path

    return export
