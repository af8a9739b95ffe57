/* Creates the file "ran" in the current directory, and nothing else. No MPI.
 *
 * With -DOWN_MPI it holds its own PMPI_Init, as a program that links MPI statically does. */
#include <stdio.h>

#ifdef OWN_MPI
int PMPI_Init(int *argc, char ***argv) { return argc == NULL && argv == NULL; }
#endif

int main(void) { return fopen("ran", "w") == NULL; }
