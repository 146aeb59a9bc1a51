/* Linked statically, for `sdp run` to warn of. */
int main(void)
{
    return 0;
}
