# shellcheck shell=sh disable=SC2154,SC2016
# What dnf, yum and zypper share. Each sets $repos, the folder of its .repo files, and gives:
#   list_offers [ID]      "NAME [EPOCH:]VERSION-RELEASE" for all that is on offer, past any lock
#   try_install COMMAND   solves and downloads into $work/rpms, and prints the transaction
#   removed_packages      the packages that such a printout removes
#   download_rpm NAME BUILD FOLDER

installed() {
    listing=$(rpm -qa --qf '%{NAME} %{VERSION}-%{RELEASE}.%{ARCH}\n') && [ -n "$listing" ] &&
        echo "$listing" | sed 's/^gpg-pubkey \([^-]*\)-/gpg-pubkey-\1 /'
}

present() { listing=$(installed) && echo "$listing" | cut -d' ' -f1; }

# rpm does not know which packages were asked for by name. Removing one part must spare those.
run_manager() {
    "$@"
    theirs=$(except "$(added)" <"$state/packages-before")
    for name in $(present | except "$theirs"); do
        case " $* " in *" $name"[\ =]* | *" $name"-[0-9]*) note "wanted $name" ;; esac
    done
}

before_transaction() { :; }
recover_database() { :; }
refresh() { :; }
save_kernel_packages() { :; }
take_back_kernel() { false; }
held_packages() { :; } # Their locks are files, which `track` saves.
force_out() { rpm -e --allmatches --nodeps "$@" || rpm -e --allmatches --nodeps --noscripts "$@"; }

reinstall() {
    find "$1" -maxdepth 1 -name '*.rpm' -exec rpm -U --oldpackage --replacepkgs --nodeps {} +
    for header in "$1"/*.header; do
        [ -e "$header" ] || return 0
        tar -xpf "${header%.*}.tar" -C / --keep-directory-symlink --xattrs --xattrs-include='*'
        rpm -U --justdb --noscripts --notriggers --oldpackage --replacepkgs --replacefiles --nodeps \
            --nodigest --nosignature "$header"
    done
    ldconfig
    for script in "$1"/*.post; do sh "$script" 1 || true; done
}

# repack NAME VERSION FOLDER: its files as they are, its entry in the database, and its script.
repack() {
    rpm -q --qf '%{HEADERIMMUTABLE}' "$1-$2" | run_python rpm_header >"$3/$1-$2.header"
    rpm -q --qf '%|POSTIN?{%{POSTIN}}|' "$1-$2" >"$3/$1-$2.post"
    rpm -ql "$1-$2" | while read -r path; do ! exists "$path" || printf '%s\n' "${path#/}"; done |
        tar -cf "$3/$1-$2.tar" -C / --no-recursion --xattrs -T -
}

# unpack_again NAME VERSION FOLDER. That also takes away another version that was left beside it.
unpack_again() {
    [ ! -e "$3/$1-$2.rpm" ] || rpm -U --oldpackage --replacepkgs --replacefiles --nodeps "$3/$1-$2.rpm"
}

# names_any FILE NAME...: whether a list of locks mentions one of them.
names_any() { [ $# -gt 1 ] && grep -qsF "$(shift && printf '%s\n' "$@")" "$1"; }

# dependents NAME...: the other packages that need one of these.
dependents() {
    rpm -e --test --allmatches "$@" 2>&1 | awk '/ is needed by / { print $NF }' |
        sed 's/-[^-]*-[^-]*$//' | sort -u
}

remove_packages() {
    dependents "$@" | require_only_driver_goes
    unless_preflight force_out "$@"
}

# newest_kernel HEADERS SEPARATOR: the specs of the newest headers, and of their kernel.
newest_kernel() {
    build=$(offers | awk -v name="$1" '$1 == name { build = $2 } END { sub(/.*:/, "", build); print build }')
    echo "${1%-devel}$2$build $1$2$build"
}

# With them go the driver's packages that need them and have a version of their own.
uninstall() {
    # shellcheck disable=SC2046
    force_out "$@" $(dependents "$@" | only_the_driver)
}

copy_repos_for_preflight() {
    [ -n "$in_preflight" ] && [ ! -e "$(at "$repos")" ] || return 0
    wait_for_cloud_init
    mkdir -p "$(at "$repos")" "$work/rpms"
    touch "$work/notes/pinned" "$work/preflight/locks"
    find "$repos/" -maxdepth 1 -name '*.repo' -exec cp -pLt "$(at "$repos")" {} +
}

# offers [ID]: list_offers, cached for each state of the repositories since it takes seconds.
offers() (
    sources=$(grep -hsE '^(\[|baseurl|enabled)' "$(at "$repos")"/*.repo | sort | cksum)
    list=$work/notes/offers-${sources%% *}-${1:-}
    [ -s "$list" ] || list_offers "$@" | grep -E '^[^ ]+ [0-9][^ ]*$' | sort -uV >"$list"
    cat "$list"
)

# shellcheck disable=SC2046
offers_of_origin() { offers $([ -z "${origin:-}" ] || entry_for "$origin" | cut -d' ' -f1); }

listing() { offers_of_origin | awk -v names=" $* " 'index(names, " " $1 " ")'; }

# available SPEC...: each is NAME, NAME-VERSION-RELEASE.ARCH or NAME=VERSION.
available() {
    for spec; do
        offers | awk -v spec="$spec" '{ sub(/.*:/, "", $2) }
            $1 == spec || index(spec, $1 "-" $2 ".") == 1 || index($1 "=" $2 ".", spec ".") == 1 {
                found = 1
            }
            END { if (found) print spec }'
    done
}

# builds GLOB NAME...: "NAME BUILD" for the newest build of each whose version-release matches.
builds() (
    glob=$1 && shift
    listing "$@" | while read -r name build; do
        # shellcheck disable=SC2254
        case ${build#*:} in $glob) echo "$name $build" ;; esac
    done | tac | awk '!seen[$1]++' | tac
)

# Those with a version in their name are precompiled modules, of which there are thousands.
driver_names() {
    offers_of_origin | awk -v names="$DRIVER_NAMES" '$1 ~ names && $1 !~ /\./ { print $1 }' | uniq
}

# The previous driver goes before the new one comes. These specs bring back its further parts at
# $version, but not its kind of module, and whatever other packages need of it.
# shellcheck disable=SC2046,SC2086
previous_parts() {
    if [ -n "$in_preflight" ]; then
        previous=$(driver_packages | cut -d' ' -f1 | sort -u)
        offered "$version" $(echo "$previous" | grep -vE 'kmod|open|^cuda-drivers|^nvidia-driver-G')
        [ ! -e "$work/notes/adopting" ] || previous="$previous $(meta_packages | cut -d' ' -f1)"
        rpm -e --test --allmatches $previous 2>&1 | awk '/ is needed by / && $1 !~ /^\(/ { print $1 }'
    fi >>"$work/notes/previous-parts"
    sort -u "$work/notes/previous-parts"
}

# A preflight cannot write locks, so it names the builds that they will select.
simulate() {
    for word; do
        set -- "$@" "$(awk -v word="$word" '$1 == word { spec = $1 "-" $2 }
            END { print spec ? spec : word }' "$work/preflight/locks")"
        shift
    done
    try_install "$@" >"$work/simulation" || { tail -n 20 "$work/simulation" && return 1; }
    removed_packages <"$work/simulation" | require_only_driver_goes
    require_no_kernel "$(find "$work/rpms" -name '*.rpm' -printf '%f\n' |
        sed -nE 's/^(kernel[0-9.]*(-64k|-rt|-uek)?(-core|-default)?-[0-9].*)\.rpm$/\1/p' | xargs)"
    for file in $(find "$work/rpms" -name '*.rpm' | grep -Ef "$work/notes/pinned"); do
        require_pinned_signature "$file"
    done
}

# rpm also passes a package that has no signature at all.
is_signed() { verdict=$(rpm -Kv "$@") && echo "$verdict" | grep -qi 'signature.*: OK$'; }

require_pinned_signature() {
    is_signed --dbpath "$work/notes/keys" "$1" ||
        die "${1##*/} is not signed by its repository's key, so it was not installed."
}

# A preflight keeps the key in a database of its own.
import_key() {
    [ -z "$in_preflight" ] || rpm --dbpath "$work/notes/keys" --import "$key.asc"
    unless_preflight transaction rpm --import "$key.asc"
}

save_package() {
    download_rpm "$1" "$2" "$work/notes/rpm" &&
        find "$work/notes/rpm" -name "$1-$2.rpm" -exec mv -t "$3" {} + && is_signed "$3/$1-$2.rpm"
}

# entry_for LOCATION: "ID FILE" of the enabled entry whose URL ends so. The host's own comes first.
entry_for() {
    release=$(sed -n 's/^VERSION_ID="\{0,1\}\([0-9]*\).*/\1/p' /etc/os-release)
    run_python repo_files find "$(at "$repos")" "$1" "$release" "$(uname -m)"
}

# add_repository NAME URL KEY-FILE [OPTION...]: after get_key. The host's own entry is used, and
# repaired if it checks no signatures, names a retired key, or is not on the mirror in $mirrored.
add_repository() {
    import_key
    name=cudaup-$1 url=$2 key_file=$3 && shift 3
    case $url in
        */cuda/repos/*) location=repos/${url##*/cuda/repos/} ;;
        *) location=${url#*://} ;;
    esac
    put "/etc/pki/rpm-gpg/$name.asc" <"$key.asc"
    entry=$(entry_for "$location")
    id=${entry%% *} file=$repos/${entry#* } ours=file:///etc/pki/rpm-gpg/$name.asc
    if [ "${id:=$name}" = "$name" ]; then
        printf '%s\n' "[$name]" "name=$name" "baseurl=$url" enabled=1 gpgcheck=1 "gpgkey=$ours" "$@" |
            put "$repos/$name.repo" "$(case $url in *://*@*) echo 600 ;; esac)"
    else
        drop "$repos/$name.repo"
        repaired=$(run_python repo_files repair "$id" "$key_file" "$ours" "$url" "${mirrored:-}" \
            <"$(at "$file")")
        [ -z "$repaired" ] || edit "$file" printf %s "$repaired"
    fi
    echo "/$id(-[0-9a-f]{16})?/" >>"$work/notes/pinned"
}

# release_package NAME|URL: fetches a package of .repo files, such as epel-release, as $package.
# A preflight unpacks it, to see those repositories.
release_package() {
    package=$work/notes/${1##*/}
    case $1 in *://*) ;; *) package=$1 ;; esac
    [ -n "$in_preflight" ] || return 0
    if [ "$package" != "$1" ]; then
        fetch "$1" "$package"
        require_pinned_signature "$package"
    elif rpm -q "$1" || ! download_rpm "$1" '' "$work/notes/release"; then
        return 0
    fi
    rpm2cpio "$(find "$work/notes" -name "${package##*/}*" -name '*.rpm')" |
        (cd "$work/preflight" && cpio -idu --quiet ".$repos/*")
}

has_dkms() { rpm -q dkms >/dev/null || [ -n "$(available dkms)" ]; }
require_dkms() { has_dkms || die "No repository that answered has dkms, which builds the driver. $1"; }

# The installed packages that meet the requirements on standard input, rich ones included.
providers() {
    sed '/^(/ { s/^(*//; s/ (*/\n/g; s/)*$//; }' | cut -d' ' -f1 | sort -u |
        { xargs -r rpm -q --qf '%{NAME}\n' --whatprovides 2>/dev/null || true; } | sed '/ /d'
}

# shellcheck disable=SC2086
dependencies() {
    found='' new=$*
    while [ -n "$new" ]; do
        found=$(printf '%s\n' $found $new)
        new=$(rpm -q --requires $new | providers | only "$(added)" | except "$found" | sort -u)
    done
    echo "$found"
}

# The longest list of them that nothing else needs. Someone else's locks need their plugin.
# shellcheck disable=SC2086
unneeded() {
    going=$(present)
    going=$(echo "$going" | only "$(cat "$1")" | sort -u)
    for list in $LOCK_LISTS; do
        keep_edits "$list"
        ! grep -qs '^[^#]' "$state/original$list" || going=$(echo "$going" | sed '/-versionlock$/d')
    done
    while [ -n "$going" ] && ! rpm -e --test --allmatches $going 2>"$work/needed"; do
        needed=$(sed -n 's/^[[:space:]]*\(.*\) is needed by .*/\1/p' "$work/needed" | providers)
        fewer=$(echo "$going" | except "$needed")
        [ "$fewer" != "$going" ] || die "rpm will not remove these packages: $(cat "$work/needed")"
        going=$fewer
    done
    echo "$going"
}

purge() {
    names=$(printf '%s\n' "$@")
    # rpm would keep a changed file, such as the list of locks, under another name.
    sed -n 's/^edited //p' "$state/record" | while read -r path; do
        echo "$names" | grep -qxF "$(rpm -qf --qf '%{NAME}' "$path")" || continue
        restore "$path" "$state/original"
        rm -f "$state/original$path"
    done
    rpm -e --allmatches "$@" && return
    # After an interruption a package's script may fail for good, for want of its own files.
    present | only "$names" | xargs -r rpm -e --allmatches --noscripts
}
