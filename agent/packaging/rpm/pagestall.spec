# `cargo xtask package` defines pagestall_version, and pagestall_tree, which holds the files.

# The binary is finished, and the manuals are compressed.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

Name: pagestall
Version: %{pagestall_version}
Release: 1
Summary: eBPF agent that tells why a query engine's threads stall
License: MIT OR Apache-2.0
AutoReqProv: no

%description
pagestall accounts for every second of a process's thread time: page faults,
reclaim, disk, locks and the run queue. It names the files and neighbours
behind a stall, exports the same to Prometheus, and compares mmap with
io_uring on your own files. It needs Linux 5.15 or later, with BTF.

%install
cp -a '%{pagestall_tree}/.' '%{buildroot}'

# systemd's macros are spelled out, since the build machine may lack them. $1 is the number of
# versions that stay installed.
%post
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset pagestall.service >/dev/null 2>&1 || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable --now pagestall.service >/dev/null 2>&1 || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart pagestall.service || :
    fi
fi

%files
%defattr(-,root,root,-)
/usr/bin/pagestall
/usr/lib/systemd/system/pagestall.service
%config(noreplace) /etc/default/pagestall
/usr/share/bash-completion/completions/pagestall
/usr/share/fish/vendor_completions.d/pagestall.fish
/usr/share/zsh/site-functions/_pagestall
%doc /usr/share/man/man1/pagestall*.1.gz
%dir /usr/share/doc/pagestall
%license /usr/share/doc/pagestall/*
