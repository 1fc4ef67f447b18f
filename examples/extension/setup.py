"""PYTORCH_ROCM_ARCH=gfx942 pip install --no-build-isolation ."""

from setuptools import Extension, setup
from wavekiln.setuptools import BuildExtension

# With PyTorch, this is a `CUDAExtension`.
extension = Extension("fill", ["module.cpp", "ones.hip", "zeros.hip"])

setup(name="fill", version="1.0", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
