# shellcheck shell=sh disable=SC2154
# Runs $script as another user. Passwords and the script go through pipes, from the shell's
# builtin printf, so they are in no process list, log or file. Only exit statuses are read, since
# sudo's words depend on its language and its implementation.
#
# The caller sets $script, and these, each of which is a command line or ends in a newline:
#   $command             fails if sudo wants a password     $su_password
#   $password_command    reads sudo's password first        $sudo_password

directly() { sh -c "$1"; }

# For sudo's `requiretty`. The terminal carries no data: it would echo and translate it.
in_terminal() {
    SHELL=/bin/sh script -qec "exec $1 <&3 >&4 2>&5" /dev/null 3<&0 4>&1 5>&2 </dev/null >/dev/null
}

# probe WAY: sends the passwords alone, so that no line of the script is tried as one.
probe() { refusal=$(printf %s "$passwords" | "$1" "$command" 2>&1); }

has_terminal() { in_terminal true </dev/null >/dev/null 2>&1; }

# A wrong password is tried only once, since failures count towards locking the account.
find_way() {
    way=directly passwords=$su_password
    probe directly && return
    if has_terminal; then way=in_terminal && probe in_terminal && return; fi
    [ -n "$sudo_password" ] || return
    command=$password_command passwords=$sudo_password$su_password
    probe $way || return
    if [ $way = in_terminal ] && probe directly; then way=directly; fi
}

if find_way; then
    printf '%s\n#script\n%s' "$passwords" "$script" | $way "$command"
else
    printf '%s\n' "$refusal" >&2
fi
