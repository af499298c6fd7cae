# shellcheck shell=sh disable=SC2154
# Removes the packages that cudaup added. Each manager's own file gives these, for names that have
# no native architecture on them:
#   recover_database      after an interrupted transaction
#   present               every package of which anything is left
#   dependencies NAME...  all that these need, at any depth
#   unneeded FILE         those of its packages that can go
#   purge NAME...
#   unlock NAME...        drops their version locks

recorded_names() { sed -n "s/^$1 //p" "$state/record" | plain_names; }

# The packages that cudaup installed. Kernels always stay.
added() {
    recorded_names package |
        sed -E '/^linux-image-|^kernel(-64k|-rt|-uek)?(-core|-modules.*|-default)?$/d'
}

# remove_added [NAME...]: what cudaup added, or only those named and what came with them. What
# someone has since asked for, or come to depend on, stays.
# shellcheck disable=SC2046,SC2086
remove_added() {
    recover_database
    before=$(present)
    # Kept for a run that resumes this one: by then the names may be gone, with their dependencies
    # still there.
    candidates=$work/removing-$(checksum "$*")
    if [ $# = 0 ]; then
        added | write "$candidates"
    elif [ ! -e "$candidates" ]; then
        named=$(added | only "$(printf '%s\n' "$@" | plain_names)")
        needed=$(dependencies $(echo "$named" | only "$before"))
        needed=$(echo "$needed" | except "$(recorded_names wanted)" | but_the_driver)
        added | only "$(printf '%s\n' $named $needed)" | write "$candidates"
    fi
    unneeded "$candidates" >"$work/notes/unneeded"
    gone=$(cat "$work/notes/unneeded")
    [ -z "$gone" ] || purge $gone
    after=$(present)
    left=$(echo "$after" | only "$gone" | xargs)
    [ -z "$left" ] || die "The package manager did not remove $left. Run again to resume."
    [ $# = 0 ] || unlock $(except "$after" <"$candidates")
    # shellcheck disable=SC2016
    except "$after" <"$candidates" | awk 'FILENAME == "-" { gone[$0]; next }
        { name = $2; sub(/:(amd64|arm64)$/, "", name) }
        !($1 ~ /^(package|wanted)$/ && name in gone)' - "$state/record" >"$work/notes/record"
    write "$state/record" <"$work/notes/record"
    rm "$candidates"
}
