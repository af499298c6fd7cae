# shellcheck shell=sh disable=SC2154
# Takes components out of downloaded packages and installers.

# download_deb URL NAME GLOB: after get_key. The key signs Release, which has the index's hash,
# which has the package's. It ends up as $work/downloads/NAME.deb.
download_deb() (
    [ ! -e "$work/downloads/$2.deb" ] || exit 0
    index=$work/notes/index-$(checksum "$1")
    if [ ! -e "$index/Packages" ]; then
        mkdir -p "$index"
        for file in Release Release.gpg Packages.gz; do fetch "$1/$file" "$index/$file"; done
        PATH=$PATH:$work/gnupg/bin gpgv --homedir "$index" --keyring "$key.gpg" \
            "$index/Release.gpg" "$index/Release" &&
            grep -q "^ *$(sha256sum <"$index/Packages.gz" | cut -c1-64) " "$index/Release" ||
            die "The index at $1 is not signed by NVIDIA's key, so it was not used."
        gunzip "$index/Packages.gz"
    fi
    found=$(run_python deb newest "$2" "$3" <"$index/Packages")
    [ -n "$found" ] || die "$1 does not offer $2 at version $3."
    file=${found#* }
    download "$1/${file#./}" "${found%% *}"
    mv "$work/downloads/${file##*/}" "$work/downloads/$2.deb"
)

# unpack_debs FOLDER NAME...: their shared libraries go to lib64, and their headers to include.
unpack_debs() (
    cd "$1" && shift && mkdir tree lib64 || exit
    for name; do
        run_python deb data "$work/downloads/$name.deb" >data.tar
        tar -xf data.tar -C tree --no-same-owner
    done
    find tree \( -name 'lib*.so' -o -name 'lib*.so.*' \) ! -path '*/stubs/*' -exec mv -t lib64 {} +
    for headers in tree/usr/include/*-linux-gnu tree/usr/include; do
        [ ! -d "$headers" ] || [ -d include ] || mv "$headers" include
    done
    for soname in lib64/lib*.so.? lib64/lib*.so.??; do
        [ ! -e "$soname" ] || ln -sf "${soname##*/}" "${soname%.*}"
    done
    rm -r tree data.tar
)

# link_libraries FOLDER INTO
link_libraries() { find "$1/" -name 'lib*.so.*.*' -exec ln -sft "$2" {} +; }

# bundled ARCHIVE FOLDER FORMAT NAME...: the package files in that folder of a download which the
# host needs: those named that it lacks, and newer versions of any that it has.
bundled() (
    archive=$1 folder=$2 format=$3 && shift 3
    if [ ! -d "$work/notes/$folder" ]; then
        tar -xf "$work/downloads/$archive" -C "$work/notes" --no-same-owner "$folder" || exit
    fi
    present=$(installed | sed 's/:[^ ]* / /; s/ [0-9]*:/ /') seen=
    for file in $(find "$work/notes/$folder" -name "*.$format" | sort); do
        case $format in
            deb) fields=$(dpkg-deb -W "$file" | tr '\t' ' ') ;;
            rpm) fields=$(rpm -qp --nosignature --qf '%{NAME} %{VERSION}-%{RELEASE}.%{ARCH}' "$file") ;;
        esac
        name=${fields% *} seen="$seen ${fields% *}"
        old=$(echo "$present" | awk -v name="$name" '$1 == name { print $2; exit }')
        if [ -z "$old" ]; then
            case " $* " in *" $name "*) unless_preflight note "wanted $name" && echo "$file" ;; esac
        elif [ "$(printf '%s\n' "$old" "${fields#* }" | sort -V | tail -n 1)" != "$old" ]; then
            # apt marks a package that comes from a file as manually installed.
            ! grep -qsE "^package $name(:.*)?\$" "$state/record" || unless_preflight note "wanted $name"
            echo "$file"
        fi
    done
    for name; do
        case "$seen " in *" $name "*) ;; *) die "$archive has no package $name in $folder." ;; esac
    done
)
