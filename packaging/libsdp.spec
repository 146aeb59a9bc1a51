Name: libsdp
Version: %{sdp_version}
Release: 1%{?dist}
# OFED's package of this name stopped at 1.1.108.
Epoch: 1
Summary: Moves TCP connections onto RDMA or shared memory
License: BSD-2-Clause
Source0: libsdp-%{version}.tar.gz
ExclusiveArch: x86_64 aarch64
BuildRequires: gcc make libconfig-devel nettle-devel rdma-core-devel slurm-devel
# These are loaded on first need, so rpm cannot find them by itself.
Requires: libconfig
Recommends: libibverbs librdmacm nettle

%description
A preloaded library that moves the TCP connections of unmodified programs onto
RDMA between hosts, or shared memory within one. Installing turns nothing on.

%package slurm
Summary: Adds --sdp to Slurm's srun, sbatch and salloc
Requires: libsdp = %{epoch}:%{version}-%{release}

%description slurm
A SPANK plugin that runs a job under libsdp when the job asks for it.

%prep
%setup -q

%build
make %{?_smp_mflags} all slurm WERROR= V=1 CFLAGS='-O2 -g -fstack-protector-strong' LDFLAGS='-Wl,-z,relro,-z,now'

%install
make install install-slurm DESTDIR=%{buildroot} PREFIX=%{_prefix} LIBDIR=%{_libdir} \
    SLURM_CONFDIR=/etc/slurm/plugstack.conf.d

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%license LICENSE
%config(noreplace) /etc/libsdp.conf
%{_bindir}/*
%{_libdir}/libsdp.so*
%{_includedir}/sdp_inet.h
%{_mandir}/man*/*
%{_datadir}/bash-completion/completions/sdp
%{_datadir}/doc/libsdp
%{_datadir}/modules/modulefiles/libsdp

%files slurm
%config(noreplace) /etc/slurm/plugstack.conf.d/sdp.conf
%{_libdir}/libsdp
