#!/usr/bin/env bash
# Builds the wheel and runs examples against it, each in a temporary environment of its own.
#
#   examples/run_all.sh [--quick] [EXAMPLE ...]
#
# It needs uv on PATH, which `make examples` provides.
set -euo pipefail

examples=$(cd "$(dirname "$0")" && pwd)
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
unset PYTHONPATH

flags=()
if [[ ${1:-} == --quick ]]; then
    flags=(--quick)
    shift
fi
all=(sb3_supersuit torchrl_ppo benchmarl_ippo tianshou_dqn rllib_stock)
(($#)) || set -- "${all[@]}"

# The extra of the wheel, then the libraries, that an example needs. BenchMARL holds TorchRL to an older version.
list_requirements() {
    case $1 in
        sb3_supersuit) echo render stable-baselines3 supersuit ;;
        torchrl_ppo) echo render torchrl ;;
        benchmarl_ippo) echo render benchmarl ;;
        tianshou_dqn) echo render "tianshou>=2" ;;
        rllib_stock) echo train ;;
        *) echo "unknown example '$1'; choose from ${all[*]}" >&2 && return 2 ;;
    esac
}

run_example() {
    local extra libraries
    read -r extra libraries <<<"$(list_requirements "$1")"
    uv run --quiet --no-project --isolated --python "$(<"$examples/../.python-version")" \
        --with "${wheel}[$extra]" ${libraries:+--with "${libraries// /,}"} python "$examples/$1.py" ${flags[@]+"${flags[@]}"}
}

for name; do list_requirements "$name" >/dev/null; done

dist=$(mktemp -d)
trap 'rm -rf "$dist"' EXIT
uv build --quiet --wheel --out-dir "$dist" "$examples/.."
wheel=$(echo "$dist"/*.whl)

failed=
for name; do
    echo "== $name"
    run_example "$name" || failed+=" $name"
done
if [[ $failed ]]; then
    echo "failed:$failed" >&2
    exit 1
fi
