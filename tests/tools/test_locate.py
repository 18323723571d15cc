"""Models from a Hugging Face repository. A stand-in for the hub's client fills a cache of the same layout."""

import shutil
from pathlib import Path

import huggingface_hub as hub
import onnx
import pytest
from helpers import assert_close, model, normal, python
from huggingface_hub.errors import EntryNotFoundError

import wgrt
from wgrt.tools.locate import ModelName


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder that is served as owner/name. Its `asked` lists each file and revision."""
    served, snapshot, asked = tmp_path / "served", tmp_path / "snapshots" / "c0ffee", []
    (served / "onnx").mkdir(parents=True)

    def download(name, file, revision):
        asked.append((file, revision))
        if name != "owner/name":
            raise OSError("404 Client Error.\nRepository Not Found.")
        if not (served / file).is_file():
            raise EntryNotFoundError(f"Entry Not Found for {file}.")
        (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(served / file, snapshot / file)

    files = lambda name, revision: sorted(x.relative_to(served).as_posix() for x in served.rglob("*"))  # noqa: E731
    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "list_repo_files", files)
    monkeypatch.chdir(tmp_path)
    return served, asked


def test_external_data_comes_from_the_same_commit_and_nothing_else_does(repository, device):
    served, asked = repository
    proto = onnx.load_from_string(model("(float[20, 20] x) => (float[20, 20] y) { y = Add(w, c) }", w=normal(20, 20)))
    constant = onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(normal(20, 20), "inner"))
    proto.graph.node.insert(0, constant)
    settings = {"save_as_external_data": True, "all_tensors_to_one_file": False, "convert_attribute": True}
    onnx.save(proto, served / "onnx" / "model.onnx", **settings)
    (served / "onnx" / "model_fp16.onnx").touch()
    path, pinned = ModelName("owner/name", revision="v1").fetch()
    assert set(asked) == {("onnx/model.onnx", "v1"), ("onnx/w", "c0ffee"), ("onnx/inner", "c0ffee")}
    assert pinned == ModelName("owner/name", "onnx/model.onnx", "c0ffee")
    (y,) = wgrt.InferenceSession(path, providers=device).run(None, {"x": normal(20, 20)})
    assert_close(y, 2 * normal(20, 20))


def test_a_file_must_be_named_if_there_are_several(repository):
    served, _ = repository
    with pytest.raises(wgrt.NoSuchFile, match=r"no \.onnx file"):
        ModelName("owner/name").fetch()
    (served / "a.onnx").touch()
    assert ModelName("owner/name").fetch()[0].name == "a.onnx"
    (served / "b.onnx").touch()
    with pytest.raises(wgrt.InvalidArgument, match=r"--file: a\.onnx, b\.onnx"):
        ModelName("owner/name").fetch()
    assert ModelName("owner/name", "b.onnx").fetch()[0].name == "b.onnx"


@pytest.mark.parametrize(("name", "says"), [(("owner/other",), "Repository Not Found"), (("owner/name", "c"), "for c")])
def test_what_the_hub_lacks(name, says, repository):
    with pytest.raises(wgrt.NoSuchFile, match=says):
        ModelName(*name).fetch()


@pytest.mark.parametrize("name", ["model", "owner/name.onnx", "served/mistyped", "./owner/name", "a/b/c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(name, repository):
    with pytest.raises(wgrt.NoSuchFile, match="no file or folder"):
        ModelName(name).fetch()
    assert repository[1] == [] and not Path(name).exists()


@pytest.mark.network
def test_the_real_hub():
    name = "locate.ModelName('Xenova/all-MiniLM-L6-v2')"
    done = python(f"from wgrt.tools import locate; print({name}.fetch()[1].file)")
    assert done.stdout == "onnx/model.onnx\n", done.stderr


def test_a_folder_that_came_out_of_an_archive(tmp_path):
    for name in "NET.ONNX", "._NET.ONNX", "._net.onnx":
        (tmp_path / name).touch()
    assert ModelName(str(tmp_path)).fetch()[0].name == "NET.ONNX"
