# conda_install PACKAGE   From conda-forge, once; prints its prefix. For tests tagged `conda`.
CONDA_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/libsdp/conda

conda_install() {
	local prefix=$CONDA_CACHE/${1//[^a-z0-9]/-}
	if [[ ! -e $prefix/installed ]]; then
		rm -rf "$prefix"
		MAMBA_ROOT_PREFIX=$CONDA_CACHE/root micromamba create -q -y -p "$prefix" -c conda-forge "$1" >&2 || return
		touch "$prefix/installed"
	fi
	echo "$prefix"
}
