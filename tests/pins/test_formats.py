"""Each way in which a version is written down."""

import json

import pytest

WHEEL = "https://example.com/whl/cu118/torch-2.0.1%2Bcu118-cp310-cp310-linux_x86_64.whl"
CONDA_FORMS = {
    "pytorch=1.8.1": "==1.8.1",
    "pytorch=1.8": "==1.8.*",
    "pytorch::pytorch==1.8.1": "==1.8.1",
    "conda-forge/linux-64::pytorch-gpu=2.1": "==2.1.*",
    "pytorch 1.8.1": "==1.8.1",
    "pytorch 1.8.* *cuda*": "==1.8.*",
    "pytorch=1.8*": "==1.8.*",
    "pytorch=1.8.1=py3.8_cuda11.1_cudnn8.0.5_0": "==1.8.1",
    "pytorch==1.8.1=py3.8_cpu_0": "==1.8.1",
    "pytorch=2.1.0=mkl": "==2.1.0",
    "pytorch >= 1.8, <2 cuda*": "<2,>=1.8",
    "pytorch>=1.8,<2|2.1.*": "<2,>=1.8 || ==2.1.*",
    "pytorch[version='>=1.8,<2', build=cuda*]": "<2,>=1.8",
    "pytorch=*=*cuda*": None,
    "pytorch[build=cuda*]": None,
    "pytorch-cuda=11.8": None,
    "pytorch-lightning=1.5": None,
}


def cases(table):
    return pytest.mark.parametrize(("text", "allowed"), list(table.items()))


@cases(
    {
        "Torch == 2.0.1+cu118  # old": "==2.0.1",
        "torch\u00a0==\t2.0.1#old": "==2.0.1",
        "torch[opt]==2.0.1 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11": "==2.0.1",
        "torch==2.0.1 -f https://example.com/torch_stable.html": "==2.0.1",
        "# see below \\\ntorch (>=1.8,<2)": "<2,>=1.8",
        "torch>=1.7.*": ">=1.7",
        "torch~=1.8.1+cu111": "~=1.8.1",
        "torch===1.4.0": "==1.4.0",
        "* torch==2.0.1": "==2.0.1",
        "'torch==2.0.1',": "==2.0.1",
        "numpy\n\ufefftorch==2.0.1": "==2.0.1",
        WHEEL: "==2.0.1",
        f"torch @ {WHEEL}#sha256=00 ; os_name == 'posix'": "==2.0.1",
        f"torch[opt]@{WHEEL}; os_name == 'posix'": "==2.0.1",
        f"{WHEEL}; os_name == 'posix'": "==2.0.1",
        "torch-1.13.1+cpu-cp39-cp39-win_amd64.whl": "==1.13.1",
        "wheels\\torch-1.13.1-cp39-cp39-win_amd64.whl": "==1.13.1",
        "torch @ file:///croot/pytorch_1675190298929/work": "",
        "https://example.com/linux-64/pytorch-1.8.1-py3.8_cuda11.1_0.tar.bz2#00ff": "==1.8.1",
        "https://example.com/whl/torch-2.0.0+cu118/torch_scatter-2.1.1-cp310-cp310-linux_x86_64.whl": None,
        "-f https://example.com/whl/torch-1.8.0+cu111.html": None,
        "--extra-index-url https://example.com/whl/torch": None,
        "git+https://example.com/someone/models.git#subdirectory=torch": None,
        "pytorch     1.8.1     py3.8_cuda11.1_0    pytorch": "==1.8.1",
        "torch       1.8.1+cu111     pypi_0    pypi": "==1.8.1",
        "Package Version\n------- -------\ntorch   1.8.1+cu111": "==1.8.1",
        "pip install numpy 'torch<2' -f https://example.com/torch": "<2",
        "conda install pytorch==1.8.1 cudatoolkit=11.1 -c pytorch": "==1.8.1",
        "# torch==1.0\ntorchaudio==0.8\ntorch_geometric==2.0\ntorch.io==1": None,
        **CONDA_FORMS,
    }
)
def test_line_of_a_requirements_file(read, text, allowed):
    assert read({"requirements.txt": text}) == (allowed, [])


@cases(
    {
        "git+https://example.com/huggingface/transformers@v4.30.2": "==4.30.2",
        "-e git+ssh://git@example.com/me/fork.git@v4.30.2#egg=transformers": "==4.30.2",
        "transformers[torch] @ git+https://example.com/huggingface/transformers.git@v4.30.2": "==4.30.2",
        "https://example.com/huggingface/transformers/archive/refs/tags/v4.30.2.zip": "==4.30.2",
        "./vendor/transformers-4.30.2.tar.gz": "==4.30.2",
        "git+https://example.com/huggingface/transformers.git@1234567": "",
        "git+https://example.com/huggingface/transformers": "",
        "transformers @ https://example.com/huggingface/transformers/archive/main.zip": "",
    }
)
def test_source_of_a_library(read, text, allowed):
    assert read({"requirements.txt": text}, "transformers") == (allowed, [])


@cases(CONDA_FORMS)
@pytest.mark.parametrize("layout", ["dependencies:\n- {}  # pinned\n", 'dependencies: [python=3.8, "{}"]'])
def test_conda_environment(read, layout, text, allowed):
    assert read({"environment.yml": "channels:\n  - pytorch\n" + layout.format(text)}) == (allowed, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("requirements.txt", "torch==1.8.1\r\n"), ("environment.yml", "dependencies:\r\n- pytorch=1.8.1")],
)
def test_byte_order_mark(read, name, text, encoding):
    assert read({name: ("\ufeff" + text).encode(encoding)}) == ("==1.8.1", [])


@pytest.mark.parametrize(
    "name",
    ["Requirements.txt", "requirement.txt", "dev-requirements.txt", "requirements/base.in", "requirements.lock"],
)
def test_names_of_requirements_files(read, name):
    assert read({name: b"# caf\xe9\ntorch<2"}) == ("<2", [])


@cases(
    {
        "project.dependencies = ['torch>=1.8', 'torch<2']": "<2,>=1.8",
        "project.optional-dependencies = {cpu = ['torch==2.0'], gpu = ['torch==2.4']}": "==2.0 || ==2.4",
        "[project]\ndependencies = ['torch>=1.8']\noptional-dependencies.new = ['torch>=2.4']": ">=1.8",
        "[project]\ndependencies = ['torch']\noptional-dependencies.new = ['torch>=2.4']": None,
        "dependency-groups.train = ['torch==2.0']": "==2.0",
        "[dependency-groups]\na = ['torch<2', {include-group = 'b'}]\nb = ['torch>1', {include-group = 'a'}]": "<2,>1",
        "project.dependencies = ['torch>=1.8']\ndependency-groups.dev = ['torch<2']": "<2,>=1.8",
        "project.dependencies = ['torch>=1.8']\ntool.uv.constraint-dependencies = ['torch<2']": "<2,>=1.8",
        "project.dependencies = ['torch<2']\ntool.uv.override-dependencies = ['torch==2.4']": "==2.4",
        f"project.dependencies = ['torch']\ntool.uv.sources.torch.url = '{WHEEL}'": "==2.0.1",
        "project.dependencies = ['torch<2']\ntool.uv.sources.torch = [{index = 'cpu', extra = 'cpu'}]": "<2",
        "tool.setuptools.dynamic.dependencies.file = ['deps.txt']": "==1.1",
        "tool.pdm.dev-dependencies.test = ['torch<2']": "<2",
        "tool.hatch.envs.default.dependencies = ['torch<2']": "<2",
        "tool.poetry.dependencies.torch = '^1.12'": "<2.0,>=1.12",
        "tool.poetry.dependencies.torch = '*'": None,
        "tool.poetry.dependencies.torch = {version = '2.0.1+cu118', source = 'pytorch'}": "==2.0.1",
        "tool.poetry.dependencies.torch = '~1.13 || >=2.1 <2.3'": "<1.14,>=1.13 || <2.3,>=2.1",
        f"tool.poetry.dependencies.torch = [{{url = '{WHEEL}'}}, {{version = '2.1.*'}}]": "==2.0.1 || ==2.1.*",
        "tool.poetry.dependencies.torch = {git = 'https://example.com/pytorch.git', tag = 'v2.0.1'}": "==2.0.1",
        "tool.poetry.group.ml.dependencies.torch = '1.13.1'": "==1.13.1",
        "tool.poetry.dev-dependencies.torch = '1.13.1'": "==1.13.1",
        "project.dependencies = ['torch']\ntool.pixi.dependencies.pytorch = '2.1.*'": "==2.1.*",
        "project = {dependencies = [1, []], optional-dependencies = 2}\ntool.poetry.group.a = 1": None,
    }
)
def test_pyproject(read, text, allowed):
    assert read({"pyproject.toml": text, "deps.txt": "torch==1.1"}) == (allowed, [])


@cases(
    {
        "setup(install_requires=['numpy', 'torch>=1.8', 'torch<2'])": "<2,>=1.8",
        "setup(install_requires='''\n  numpy\n  torch<2  # old\n''')": "<2",
        "A = ('torch>=1.8',)\nif __name__ == '__main__':\n  s.setup(install_requires=[*A] + ['torch<2'])": "<2,>=1.8",
        "N: list = []\nN.append('torch>=1.8')\nN += ['torch<2']\nsetup(install_requires=N)": "<2,>=1.8",
        "if old:\n  T = 'torch==1.8'\nelse:\n  T = 'torch==2.4'\nsetup(install_requires=[T])": "==1.8 || ==2.4",
        "setup(install_requires=['torch==1.8' if old else 'torch==2.4'])": "==1.8 || ==2.4",
        "N = ['torch>=1.8']\nif mac:\n  N.append('torch<2')\nsetup(install_requires=N)": ">=1.8",
        "V = '1.8'\nsetup(install_requires=[f'torch>={V}'])": ">=1.8",
        "V = '1.8'\nsetup(install_requires=['torch>=' + V, 'torch!=%s' % V, 'torch<{}'.format(2)])": "!=1.8,<2,>=1.8",
        "options = {'install_requires': ['torch<2']}\nsetup(**options)": "<2",
        "def needs():\n  print('torch==9')\n  return ['torch<2']\nsetup(install_requires=needs())": "<2",
        "with open('deps.txt') as f:\n  N = [x.strip() for x in f]\nsetup(install_requires=N)": "==1.1",
        "ALL = ['torch<2']\nD = {name(x): x for x in ALL}\nsetup(install_requires=[D['torch']])": "<2",
        "E = {}\nE['a'] = ['torch<2']\nsetup(extras_require=E)": "<2",
        "setup(install_requires=['torch>=1'], extras_require={'new': ['torch>=2']})": ">=1",
        "setup(keywords=['torch'], description='torch>=1 is needed', setup_requires=['torch<2'])": None,
        "A = B\nB = A\nsetup(install_requires=A + read('missing.txt'))": None,
    }
)
def test_setup_script(read, text, allowed):
    assert read({"setup.py": text, "deps.txt": "torch==1.1"}) == (allowed, [])


def test_setup_script_is_not_run(read, tmp_path):
    assert read({"setup.py": "open('ran', 'w')\nsetup(install_requires=['torch<2'])"}) == ("<2", [])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text", "allowed"),
    [
        ("setup.cfg", "[metadata]\nname = 100%\n[options]\ninstall_requires =\n  numpy\n  torch<2  # old", "<2"),
        ("setup.cfg", "[options]\rinstall_requires =\r  torch<2\r", "<2"),
        ("setup.cfg", "[options]\ninstall_requires = numpy; torch<2", "<2"),
        ("setup.cfg", "[options]\ninstall_requires = file: deps.txt", "==1.1"),
        ("setup.cfg", "[options.extras_require]\na = torch==1.8\nb =\n  torch==2.4", "==1.8 || ==2.4"),
        ("Pipfile", "[packages]\ntorch = '==1.8.1'\n[scripts]\ntorch = 'python -m torch'", "==1.8.1"),
        ("Pipfile", "[dev-packages]\ntorch = {version = '<2', index = 'pytorch'}", "<2"),
        ("Pipfile", f"[packages]\ntorch = {{file = '{WHEEL}'}}", "==2.0.1"),
        ("Pipfile.lock", json.dumps({"_meta": {}, "default": {"torch": {"version": "==1.8.1+cpu"}}}), "==1.8.1"),
        ("pylock.toml", "[[packages]]\nname = 'torch'\nversion = '2.0.1+cpu'", "==2.0.1"),
        ("uv.lock", "package = [{name='torch', version='2.2'}, {name='torch', version='2.4'}]", "==2.2 || ==2.4"),
        ("pixi.toml", "[dependencies]\npytorch = {version = '>=2.1,<3', channel = 'pytorch'}", "<3,>=2.1"),
        ("pixi.toml", "[feature.gpu.pypi-dependencies]\ntorch = '==2.4'", "==2.4"),
        ("pixi.toml", "dependencies.pytorch = '2.4'\ntarget.osx-64.dependencies.pytorch = '2.2'", "==2.4.* || ==2.2.*"),
        ("pixi.lock", "packages:\n- conda: https://example.com/linux-64/pytorch-2.10.0-cpu_0.conda", "==2.10.0"),
        ("pixi.lock", f"packages:\n- pypi: {WHEEL}\n  name: torch\n  version: 2.0.1+cu118", "==2.0.1"),
        ("conda-lock.yml", "package:\n- name: pytorch\n  version: 2.10", "==2.10"),
        ("conda_env.yaml", "dependencies:\n- pip:\n  - -f https://example.com\n  - torch==1.8.1+cu111", "==1.8.1"),
        ("env.yaml", "maze:\n  torch: 3", None),
        ("spec-file.txt", "@EXPLICIT\nhttps://example.com/linux-64/pytorch-1.8.1-py3.8_0.conda", "==1.8.1"),
    ],
)
def test_other_files(read, name, text, allowed):
    assert read({name: text, "deps.txt": "torch==1.1"}) == (allowed, [])
