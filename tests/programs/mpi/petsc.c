/* Solves a tridiagonal system with the method that -ksp_type names, and prints PETSc's own count of iterations. */
#include <petscksp.h>

int main(int argc, char **argv) {
    const PetscInt size = 40000;
    PetscInt first, end, iterations;
    Mat matrix;
    Vec solution, right_side;
    KSP solver;

    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, size, size, 3, NULL, 1, NULL, &matrix));
    PetscCall(MatGetOwnershipRange(matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        /* PETSc ignores a negative column. */
        const PetscInt columns[] = {row - 1, row, row + 1 < size ? row + 1 : -1};
        const PetscScalar values[] = {-1, 2.001, -1};
        PetscCall(MatSetValues(matrix, 1, &row, 3, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatCreateVecs(matrix, &solution, &right_side));
    PetscCall(VecSetRandom(right_side, NULL));

    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetFromOptions(solver));
    PetscCall(KSPSolve(solver, right_side, solution));
    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%" PetscInt_FMT "\n", iterations));

    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&solution));
    PetscCall(VecDestroy(&right_side));
    PetscCall(MatDestroy(&matrix));
    return PetscFinalize();
}
