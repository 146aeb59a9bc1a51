# UCX's default model: registering costs 16 us and 0.06 ns a byte, and a copy runs at 7 GB/s. The guests' wire is about
# 250 times slower than 100 Gb/s, so the prices are 250 times as high. See tests/verbs/price.h.
# shellcheck disable=SC2034
REGISTRATION_PRICE=STRICT_REGISTRATION_PRICE=4000000,15360
COPY_PRICE=COPY_PRICE=0,36570
# The library, with the layers that charge.
PRICED="LD_PRELOAD=$BUILD/tests/verbs_copies.so $LIBSDP $BUILD/tests/verbs_strict_hook.so"
