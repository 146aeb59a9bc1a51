# Completion for sdp. Commands and options are read from its own help.
# shellcheck shell=bash
_sdp() {
	local sdp=$1 current=$2 previous=$3 command=${COMP_WORDS[1]} words='' i

	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$current" | sort -u)
			return 0
		fi
	done

	if ((COMP_CWORD == 1)); then
		words="--help --version $("$sdp" --help | awk '/^  sdp / { print $2 }')"
	elif [[ $previous == --scope ]]; then
		words='launch mpi all'
	elif [[ $previous == --user ]]; then
		words=$(compgen -u)
	elif [[ $previous == --pid || ($command == @(stat|top|off|on|reload) && $current != -* && $previous != --@(by-program|connection|count|interval)) ]]; then
		words=$(cd /proc && echo [0-9]*)
	elif [[ $current == -* ]]; then
		words=$("$sdp" "$command" --help 2>/dev/null | sed -n 1p | grep -oE -- '--[a-z][a-z-]+')
		[[ $command != run ]] || words+=" $("$sdp" settings --names | sed 's/^/--/; s/_/-/g')"
	elif [[ $command == explain && $previous != --* && " ${COMP_WORDS[*]:0:COMP_CWORD} " != *\ @(client|server)\ * ]]; then
		words='client server'
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current" | sort -u)
}

complete -o default -F _sdp sdp
